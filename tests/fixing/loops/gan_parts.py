"""The pieces of a GAN whose generator loss is backpropagated after the discriminator's step."""

from loop_runs import PRELUDE

NETS = "G, D = mlp(2, 3), mlp(3, 1)\n"
OPTIMIZERS = """\
opt_g = torch.optim.SGD(G.parameters(), lr=0.1)
opt_d = torch.optim.SGD(D.parameters(), lr=0.1)
seen = []
"""
LOOP = "for step, (z, real) in enumerate(zip(torch.randn(6, 5, 2), torch.randn(6, 5, 3))):\n"
SHARED = """\
    fake = G(z)
    score = D(fake)
    d_loss = score.exp().mean() + (-D(real)).exp().mean()
    g_loss = (-score).exp().mean()
"""
SEPARATE = SHARED.replace("d_loss = score", "d_loss = D(fake.detach())")
JUDGE = "    opt_d.zero_grad()\n    d_loss.backward(retain_graph=True)\n    opt_d.step()\n"
FORGER = "    opt_g.zero_grad()\n    g_loss.backward()\n    opt_g.step()\n"


def gan(nets=NETS, setup="", top="", forward=SHARED, between="", after=""):
    return (
        PRELUDE
        + nets
        + OPTIMIZERS
        + setup
        + LOOP
        + top
        + forward
        + JUDGE
        + between
        + FORGER
        + after
    )
