import * as vscode from "vscode";
import { LanguageClient } from "vscode-languageclient/node";

import { candidates, obstacle, type Program } from "./locate";
import { pythonEnvironments, selectedPython } from "./python";

let client: LanguageClient | undefined;
let restarts = Promise.resolve();

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const log = vscode.window.createOutputChannel("autofix", { log: true });
  const restart = () => {
    // One at a time, or two servers could be left running.
    restarts = restarts.then(() => start(log)).catch((error) => log.error(String(error)));
    return restarts;
  };
  context.subscriptions.push(
    log,
    vscode.commands.registerCommand("autofix.restart", restart),
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("autofix") && restart()),
  );
  (await pythonEnvironments())?.onDidChangeActiveEnvironmentPath(restart, undefined, context.subscriptions);
  await restart();
}

export async function deactivate(): Promise<void> {
  const running = client;
  client = undefined;
  await running?.dispose();
}

async function start(log: vscode.LogOutputChannel): Promise<void> {
  await deactivate().catch((error) => log.warn(String(error)));
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const python = await selectedPython(folder);
  const program = await locate(log, folder, python);
  if (!program) {
    return;
  }
  // autofix may be installed elsewhere, and must still read and verify in the selected environment.
  const env = { ...process.env, ...(python && { AUTOFIX_PYTHON: python }) };
  client = new LanguageClient(
    "autofix",
    "autofix",
    { command: program.command, args: [...program.args, "lsp"], options: { env } },
    {
      documentSelector: [
        { language: "python", scheme: "file" },
        { language: "python", scheme: "untitled" },
        { language: "python", notebook: "*" },
        { language: "markdown", notebook: "*" }, // The first cell is asked for the fixes on save.
      ],
      outputChannel: log,
      middleware: { executeCommand: withCancelButton },
    },
  );
  await client.start();
}

/** The client shows a server's progress in the status bar, where it cannot be cancelled. */
function withCancelButton(command: string, args: unknown[]): Thenable<unknown> {
  const title = "autofix: verifying gradients";
  return vscode.window.withProgress(
    { location: vscode.ProgressLocation.Notification, title, cancellable: true },
    async (_, token) => {
      try {
        return await client?.sendRequest("workspace/executeCommand", { command, arguments: args }, token);
      } catch (error) {
        if (!token.isCancellationRequested) {
          throw error;
        }
      }
    },
  );
}

async function locate(log: vscode.LogOutputChannel, folder?: vscode.Uri, python?: string): Promise<Program | undefined> {
  const configured = vscode.workspace.getConfiguration("autofix").get("path", "");
  const obstacles = [];
  for (const program of candidates(configured, python, folder?.fsPath)) {
    const why = await obstacle(program);
    log.info(`${[program.command, ...program.args].join(" ")}: ${why ?? "found"}`);
    if (!why) {
      return program;
    }
    obstacles.push(why);
  }
  const install = "Install it by running `pipx install .` in a checkout of autofix.";
  void offerHelp(
    configured
      ? `The setting autofix.path names ${configured}, which does not run: ${obstacles[0]}.`
      : python
        ? `autofix was not found in the selected environment (${obstacles[0]}). ${install}`
        : `autofix was not found in the workspace's environment or on PATH. ${install}`,
    !configured && python !== undefined,
  );
  return undefined;
}

async function offerHelp(message: string, canSelect: boolean): Promise<void> {
  const commands: Record<string, [string, ...string[]]> = {
    Retry: ["autofix.restart"],
    ...(canSelect && { "Select Interpreter": ["python.setInterpreter"] }),
    "Set Path": ["workbench.action.openSettings", "autofix.path"],
  };
  const choice = await vscode.window.showErrorMessage(message, ...Object.keys(commands));
  if (choice) {
    await vscode.commands.executeCommand(...commands[choice]);
  }
}
