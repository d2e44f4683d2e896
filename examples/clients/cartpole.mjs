// Plays CartPole with an ONNX policy, in ONNX Runtime. All episodes are one batch.
//
//     node cartpole.mjs policy.onnx

import { InferenceSession, Tensor } from "onnxruntime-node";

const EPISODES = 100;
const MOST_STEPS = 500;

// The state 20 ms later.
function step([position, speed, angle, spin], action) {
  const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
  const push = ((action ? 10 : -10) + 0.05 * spin ** 2 * sin) / 1.1;
  const turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - (0.1 * cos ** 2) / 1.1));
  const rates = [speed, push - (0.05 * turn * cos) / 1.1, spin, turn];
  return [position, speed, angle, spin].map((value, i) => value + 0.02 * rates[i]);
}

const isUp = ([position, , angle]) =>
  Math.abs(position) <= 2.4 && Math.abs(angle) <= (12 * Math.PI) / 180;

const session = await InferenceSession.create(process.argv[2]);
// First states that are spread over -0.05 to 0.05, and the same in every run.
let states = Array.from({ length: EPISODES }, (_, episode) =>
  [2, 3, 5, 7].map((prime) => 0.1 * (((episode + 1) * Math.sqrt(prime)) % 1) - 0.05),
);
let total = 0;
for (let steps = 0; steps < MOST_STEPS && states.length; steps++) {
  const observation = new Tensor("float32", states.flat(), [states.length, 4]);
  const { action } = await session.run({ observation });
  total += states.length;
  states = states.map((state, i) => step(state, action.data[i])).filter(isUp);
}
console.log(`Mean return ${(total / EPISODES).toFixed(1)}`);
