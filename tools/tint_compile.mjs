// The half of check_tint.py that runs in Node.js. shader_check.py describes the exchange.
import { readFileSync, writeSync } from "node:fs";
import { pathToFileURL } from "node:url";

// Fusion binds as many buffers as its adapter allows, which may be more than this one does.
// Dawn counts them after it has accepted the code.
const TOO_MANY_BUFFERS = "The number of storage buffers";

const { create } = await import(pathToFileURL(process.argv[2]));
// Dawn frees its instance when this object is collected, so it must stay reachable.
globalThis.gpu = create(["backend=null"]);
const adapter = await globalThis.gpu.requestAdapter();
const device = await adapter.requestDevice({
  requiredFeatures: ["shader-f16", "subgroups"].filter((name) => adapter.features.has(name)),
});

for (const code of JSON.parse(readFileSync(0, "utf8"))) {
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code });
  device.createComputePipeline({ layout: "auto", compute: { module, entryPoint: "main" } });
  const message = (await device.popErrorScope())?.message ?? null;
  const complaint = message?.startsWith(TOO_MANY_BUFFERS) ? null : message;
  writeSync(1, `result ${JSON.stringify(complaint)}\n`);
}
process.exit(0); // The instance would keep the event loop alive.
