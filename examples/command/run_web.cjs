// A runner for `--target command`, on onnxruntime-web's WebAssembly back end: node run_web.cjs MODEL INPUTS OUTPUTS
// It needs `npm install onnxruntime-web`, beside it or on NODE_PATH.

const { readFileSync, writeFileSync } = require("node:fs");
const ort = require("onnxruntime-web");

const TYPES = {
  f4: ["float32", Float32Array],
  f8: ["float64", Float64Array],
  f2: ["float16", Uint16Array],
  i8: ["int64", BigInt64Array],
  i4: ["int32", Int32Array],
  i1: ["int8", Int8Array],
  u1: ["uint8", Uint8Array],
  b1: ["bool", Uint8Array],
};

// The type and the shape are in the first line of N.npy, and the values alone are in N.bin.
function tensor(stem) {
  const header = readFileSync(`${stem}.npy`).toString("latin1", 10, 512);
  const [type, Values] = TYPES[header.match(/'descr': '.(\w+)'/)[1]];
  const shape = (header.match(/\((.*?)\)/)[1].match(/\d+/g) ?? []).map(Number);
  return new ort.Tensor(type, new Values(new Uint8Array(readFileSync(`${stem}.bin`)).buffer), shape);
}

async function main(model, inputs, outputs) {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(readFileSync(model));
  const feeds = Object.fromEntries(session.inputNames.map((name, place) => [name, tensor(`${inputs}/${place}`)]));
  const results = await session.run(feeds);
  session.outputNames.forEach((name, place) => writeFileSync(`${outputs}/${place}.bin`, results[name].data));
}

// Node would otherwise wait for the WebAssembly module to be optimised.
main(...process.argv.slice(2)).then(
  () => process.exit(0),
  (error) => {
    console.error(String(error));
    process.exit(1);
  },
);
