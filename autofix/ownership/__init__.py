"""Prove that a patch changes nothing but what autograd has saved.

The analysis may guess, since it only has to find a write. This package shares none of its state,
takes every path, lets unresolved code do anything, and answers no by default.

    callgraph/   what each call may resolve to, and so each function's callers
    aliases/     which variables may share memory, with a summary for each function
    prover.py    the questions that a codemod asks

A patch that stops a write gives one holder a new tensor. The old one must be *dead*:

1. No other variable, view or container that may share its memory is read later, on any path.
   After `b = a; a += 1`, somebody prints `b`.
2. It has not escaped to an attribute, a global, a closure, a hook or unresolved code.
   `self.cache = h; h += 1` changes the cache.
3. If it came in as an argument, the same holds in every caller, and all callers are known. Those of
   a library's public function are not. `scale(x); return x` needs the write in `scale`.
4. Its elements do not overlap. A write to one window of `unfold` shows in the next. A write
   that PyTorch refuses for that reason is exempt.

A patch that keeps the write gives the saver a copy:

5. The saver neither writes to the copy, keeps it nor returns it. `nn.ReLU(True)(x.clone())` would
   leave `x` negative.
6. Nothing writes to the original while the copy is in use. `f(x.clone(), x.add_(1))` would give
   `f` the old value.

Each codemod lists its own further preconditions, such as the dtype's, in its docstring.

No analysis of Python gets by without assumptions. These are all of them:

A. A definition that the project uses has no users outside it, unless it is a library's, or is named
   by a computed import or a config. A script in another folder could import it.
B. Code without source does not hook or reconfigure the layers within a model, and reaches them only
   by their names. A profiler that is handed the model could hook each layer and keep its outputs.
   Nor does code of the project that has the model from unresolved code and spells no layer's name,
   unless `callgraph/chains.py` finds that a call which is read leads there.
C. A tensor's method or operator on an unknown value is torch's, or the project's member of that
   name. A subclass's `clone` in another package could return `self`.
D. Floating-point tensors have one dtype, unless the project shows a cast or an autocast. A caller
   could pass float64 to `h += y`, and `h + y` would be wider than `h`.
E. Nobody reads variables through `sys._getframe` or `gc`. A debugger sees the old tensor.
F. Of context managers, only `suppress` and `raises` swallow an exception. After another, code could
   go on with a variable that the block was about to replace.
G. A script's variables that hold one tensor are dead at its end, unlike its containers and a
   notebook's variables. `python -i` can look at them.
"""
