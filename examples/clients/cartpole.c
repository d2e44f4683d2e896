// Plays CartPole with a SavedModel, through TensorFlow's C library.
//
//     cartpole POLICY

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/c_api.h"

enum { EPISODES = 20, MOST_STEPS = 500 };

static TF_Status* status;

static void check(void) {
  if (TF_GetCode(status) != TF_OK) {
    fprintf(stderr, "%s\n", TF_Message(status));
    exit(1);
  }
}

// Moves (position, speed, angle, spin) on by 20 ms. Returns whether the pole is up.
static int step(double s[4], int64_t action) {
  double push = ((action ? 10 : -10) + 0.05 * s[3] * s[3] * sin(s[2])) / 1.1;
  double turn = (9.8 * sin(s[2]) - cos(s[2]) * push) /
                (0.5 * (4.0 / 3 - 0.1 * cos(s[2]) * cos(s[2]) / 1.1));
  double rates[4] = {s[1], push - 0.05 * turn * cos(s[2]) / 1.1, s[3], turn};
  for (int i = 0; i < 4; i++) s[i] += 0.02 * rates[i];
  return fabs(s[0]) <= 2.4 && fabs(s[2]) <= 12 * M_PI / 180;
}

int main(int argc, char** argv) {
  if (argc != 2) return fprintf(stderr, "Usage: cartpole POLICY\n"), 2;
  status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(
      TF_NewSessionOptions(), NULL, argv[1], &tag, 1, graph, NULL, status);
  check();

  // An input is named SIGNATURE_INPUT. The op that takes it gives the outputs.
  TF_Output input = {TF_GraphOperationByName(graph, "serving_default_observation"), 0};
  if (!input.oper) return fprintf(stderr, "It has no input `observation`.\n"), 1;
  TF_Input call;
  TF_OperationOutputConsumers(input, &call, 1);
  TF_Output output = {call.oper, 0};

  int64_t shape[] = {1, 4};
  TF_Tensor* observation = TF_AllocateTensor(TF_FLOAT, shape, 2, 4 * sizeof(float));
  int total = 0;
  for (int episode = 0; episode < EPISODES; episode++) {
    double state[4];
    for (int i = 0; i < 4; i++) state[i] = 0.1 * rand() / RAND_MAX - 0.05;
    for (int steps = 0, up = 1; up && steps < MOST_STEPS; steps++, total++) {
      for (int i = 0; i < 4; i++) ((float*)TF_TensorData(observation))[i] = state[i];
      TF_Tensor* action;
      TF_SessionRun(session, NULL, &input, &observation, 1, &output, &action, 1, NULL, 0,
                    NULL, status);
      check();
      up = step(state, *(int64_t*)TF_TensorData(action));
      TF_DeleteTensor(action);
    }
  }
  printf("Mean return %.1f\n", (double)total / EPISODES);
}
