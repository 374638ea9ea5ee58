// Drives the packaged extension as a user would. Usage: node test/browser.mjs VENV [SCREENSHOT]

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";

import { withWorkbench } from "./workbench.mjs";

const [venv, screenshot] = process.argv.slice(2);
const python = path.join(venv, "bin", "python");
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "autofix-browser-"));
const workspace = path.join(scratch, "demo");
const CELLS = [
  ["markdown", "# A study"],
  ["code", "import torch\nx = torch.ones(3, requires_grad=True)\ngate = torch.sigmoid(x)"],
  ["code", "gate.sum().backward()"],
];

const read = (name) => fs.readFileSync(path.join(workspace, name), "utf8");
const train = () => spawnSync(python, ["-B", "train.py"], { cwd: workspace, encoding: "utf8" });
const passed = (what) => console.log(`ok: ${what}`);

/** The manual's settings for fixing on save, with others added. */
function configure(others = {}) {
  const [, onSave] = /```json\n(.*?)```/s.exec(fs.readFileSync("../../docs/editors-and-ci.md", "utf8"));
  fs.mkdirSync(path.join(workspace, ".vscode"), { recursive: true });
  const settings = JSON.stringify({ ...JSON.parse(onSave), ...others });
  fs.writeFileSync(path.join(workspace, ".vscode", "settings.json"), settings);
}

function prepare() {
  fs.cpSync("../../fixtures/demo", workspace, { recursive: true });
  configure();
  const cells = CELLS.map(([cell_type, source]) => ({ cell_type, source, metadata: {}, outputs: [] }));
  const notebook = { cells, metadata: { language_info: { name: "python" } }, nbformat: 4, nbformat_minor: 4 };
  fs.writeFileSync(path.join(workspace, "study.ipynb"), JSON.stringify(notebook));
  const empty = path.join(scratch, "empty");
  execFileSync(python, ["-m", "venv", "--without-pip", empty]);
  fs.writeFileSync(path.join(workspace, ".interpreters"), `${empty}/bin/python\n${python}`);
  const standIn = path.join(scratch, "python.vsix");
  const flags = ["--no-dependencies", "--allow-missing-repository", "--skip-license", "--out", standIn];
  execFileSync(path.resolve("node_modules/.bin/vsce"), ["package", ...flags], { cwd: "test/python-stand-in" });
  return [standIn, path.resolve("autofix.vsix")];
}

async function drive(page) {
  const squiggle = page.locator(".squiggly-error").first();
  const toast = (text) => page.locator(".notification-toast", { hasText: text });
  const line = (text) => page.locator(".view-line", { hasText: text });
  const action = (text) => page.locator(".action-widget .monaco-list-row", { hasText: text }).first();
  const open = (name) => page.getByRole("treeitem", { name }).dblclick();
  const listActions = async (text) => {
    await line(text).getByText("+=").click();
    await page.keyboard.press("ArrowLeft");
    // VS Code asks for actions soon after the cursor moves, and drops a request still under way.
    await page.waitForTimeout(1000);
    await page.locator(".lightBulbWidget:visible, [class*=codicon-gutter-lightbulb]:visible").first().waitFor();
    await page.keyboard.press("Control+.");
    await action("Verify and fix").waitFor();
  };
  const choose = async (text) => {
    while (!(await action(text).getAttribute("class")).includes("focused")) {
      await page.keyboard.press("ArrowDown");
    }
    await page.keyboard.press("Enter");
  };
  const save = async () => {
    await page.keyboard.press("Control+s");
    await page.locator(".tab.dirty").waitFor({ state: "detached" });
  };

  assert.match(train().stderr, /modified by an inplace operation/);
  await open("model.py");
  await toast("autofix was not found in the selected environment").waitFor();
  passed("a message says that autofix is missing");
  await page.getByRole("button", { name: "Select Interpreter" }).click();
  await squiggle.waitFor();
  passed("the squiggle appears once an environment with autofix is selected");

  await page.keyboard.press("Control+b");
  await line("out += x").getByText("+=").hover();
  await page.locator(".monaco-hover", { hasText: "saves its result here" }).waitFor();
  passed("the hover links to the save");
  await page.locator("[id='status.problems']").click();
  await page.locator(".markers-panel", { hasText: "backward reads it here" }).waitFor();
  await listActions("out += x");
  if (screenshot) {
    await page.screenshot({ path: screenshot });
  }
  await choose("instead of");
  await squiggle.waitFor({ state: "detached" });
  await save();
  assert.match(read("model.py"), /out = out \+ x/);
  assert.match(train().stdout, /backward\(\) ran/);
  passed("the quick fix applies, and backward() runs");

  await page.keyboard.press("Control+z");
  await squiggle.waitFor();
  await listActions("out += x");
  await choose("Verify and fix");
  await toast("verifying gradients").getByRole("button", { name: "Cancel" }).click();
  await toast("verifying gradients").waitFor({ state: "detached" });
  await listActions("out += x");
  passed("verifying can be cancelled");
  await choose("Verify and fix");
  await toast("Verified: ").waitFor();
  await line("out = out + x").waitFor();
  await save();
  passed("verify and fix shows its verdict and applies");

  await page.keyboard.press("Control+z");
  await squiggle.waitFor();
  await save();
  assert.match(read("model.py"), /out = out \+ x/);
  passed("saving fixes all");

  await page.keyboard.press("Control+j");
  await page.keyboard.press("Control+b");
  await open("study.ipynb");
  await line("gate.sum()").click();
  await page.keyboard.press("Home");
  await page.keyboard.type("gate += 1 ");
  await page.keyboard.press("Enter");
  await squiggle.waitFor();
  await listActions("gate += 1");
  await choose("instead of");
  await squiggle.waitFor({ state: "detached" });
  await save();
  assert.match(JSON.parse(read("study.ipynb")).cells[2].source[0], /^gate = gate \+ 1/);
  passed("a write typed into a notebook's cell is found and fixed");

  await page.keyboard.press("Control+z");
  await squiggle.waitFor();
  await save();
  assert.match(JSON.parse(read("study.ipynb")).cells[2].source[0], /^gate = gate \+ 1/);
  passed("saving a notebook fixes all");

  await page.keyboard.press("Control+z");
  configure({ "autofix.path": "absent/autofix" });
  await toast("names absent/autofix, which does not run").waitFor();
  await squiggle.waitFor({ state: "detached" });
  configure({ "autofix.path": path.join(venv, "bin", "autofix") });
  await squiggle.waitFor();
  passed("autofix.path is followed");
}

try {
  await withWorkbench(scratch, workspace, prepare(), drive);
} finally {
  fs.rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
}
