// Keeps 50 buffers of a megabyte, from a function that two others call.
const kept = [];

function grab() {
  kept.push(Buffer.alloc(1 << 20));
}

function serve() {
  for (let turn = 0; turn < 50; turn++) grab();
}

serve();
console.log("ready");
process.stdin.resume();
