/** Starts cdfsql and Chromium, for the browser tests and the scripts. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { type Browser, chromium } from "playwright-core";

const START_TIMEOUT_MS = 120_000;

export const CDFSQL_BINARY =
  process.env["CDFSQL_BIN"] ?? join(import.meta.dirname, "../../target/debug/cdfsql");

export interface RunningProcess extends AsyncDisposable {
  firstLine: string;
  readStandardError: () => string;
  stop: (signal?: NodeJS.Signals) => Promise<void>;
}

/** Starts `cdfsql` and waits for the first line of its standard output. */
export async function startCdfsql(commandArguments: string[], env = process.env): Promise<RunningProcess> {
  const child = spawn(CDFSQL_BINARY, commandArguments, { env, stdio: ["ignore", "pipe", "pipe"] });
  let standardError = "";
  child.stderr.on("data", (chunk) => (standardError += chunk));
  const closed = once(child, "close");
  const stop = async (signal: NodeJS.Signals = "SIGTERM") => {
    child.kill(signal);
    await closed;
  };
  const line = once(createInterface(child.stdout), "line", { signal: AbortSignal.timeout(START_TIMEOUT_MS) });
  const firstLine = await Promise.race([
    line.then(
      ([text]) => String(text),
      () => "",
    ),
    closed.then(() => ""),
  ]);
  if (!firstLine) {
    await stop();
    throw new Error(`cdfsql ${commandArguments.join(" ")} did not start: ${standardError}`);
  }
  return { firstLine, readStandardError: () => standardError, stop, [Symbol.asyncDispose]: () => stop() };
}

/** Returns the browser that `CHROMIUM_BIN` names, or else the first Chromium on `PATH`. */
export function findChromium(): string | undefined {
  const directories = (process.env["PATH"] ?? "").split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const paths = names.flatMap((name) => directories.map((directory) => join(directory, name)));
  return process.env["CHROMIUM_BIN"] ?? paths.find((path) => existsSync(path));
}

export function launchBrowser(): Promise<Browser> {
  const executablePath = findChromium();
  if (!executablePath) throw new Error("Chromium is not on PATH; install it, or set CHROMIUM_BIN");
  const args = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  return chromium.launch({ executablePath, args, timeout: START_TIMEOUT_MS });
}
