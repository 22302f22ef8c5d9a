/* The workspaces and weights of cuBLAS and cuDNN. */
#include <string.h>

#include "program.h"

ATTACHED_TEST(a_workspace_is_told_of_once) {
  word block = new_block(MIB);
  OK(cublasSetWorkspace_v2, 0, block, MIB);
  OK(cublasLtMatmul, [13] = block);
  assert_true(notices[MLC_WORKSPACE].count == 1 && notices[MLC_WORKSPACE].number == block);
}

/* Numbers from cudnn_graph.h. */
enum { CONFIG = 3, HEURISTICS = 4, PLAN = 5, GRAPH = 15, TENSOR = 17, FILTER_OF_CONVOLUTION = 703 };

static word new_descriptor(word kind) {
  word descriptor;
  OK(cudnnBackendCreateDescriptor, kind, AT(&descriptor));
  return descriptor;
}

static word with_part(word whole, word attribute, word part) {
  OK(cudnnBackendSetAttribute, whole, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, AT(&part));
  return whole;
}

uint64_t convolution_workspace(int64_t mebibytes, int engine) {
  word tensor = new_descriptor(TENSOR),
       configs[] = {new_descriptor(CONFIG), new_descriptor(CONFIG)};
  word operation = new_descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  int64_t sizes[] = {mebibytes, 512, 1024}, count;
  OK(cudnnBackendSetAttribute, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, 0, 3, AT(sizes));
  OK(cudnnBackendSetAttribute, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, 0, 1,
     AT(&(int){CUDNN_DATA_HALF}));
  for (word i = 0; i < 3; i++) with_part(operation, FILTER_OF_CONVOLUTION + i, tensor);
  word graph = with_part(new_descriptor(GRAPH), CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  word choice = with_part(new_descriptor(HEURISTICS), CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  OK(cudnnBackendGetAttribute, choice, CUDNN_ATTR_ENGINEHEUR_RESULTS, 0, 2, AT(&count),
     AT(configs));
  assert_int_equal(count, 2);
  word plan =
      with_part(new_descriptor(PLAN), CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configs[engine]);
  uint64_t bytes;
  OK(cudnnBackendGetAttribute, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 0, 1, 0, AT(&bytes));
  return bytes;
}

ATTACHED_TEST(a_convolution_has_a_guessed_workspace_and_an_engine_that_needs_none) {
  assert_int_equal(convolution_workspace(10, 0), 30 * MIB);
  assert_int_equal(convolution_workspace(100, 0), 256 * MIB);
  assert_int_equal(convolution_workspace(100, 1), 0);
  assert_int_equal(notices[MLC_GUESS].count, 2);
  assert_string_equal(notices[MLC_GUESS].text, "cudnn_workspace");
  assert_true(notices[MLC_GUESS].number == 256 * MIB && notices[MLC_GUESS].most == 300 * MIB);
}

/* nn.LSTM(32, 64, 2, bidirectional=True, proj_size=16) has 55,296 parameters. */
ATTACHED_TEST(an_lstms_weights_tile_their_space) {
  enum { PARAMETERS = 55296, PASSES = 4, MATRICES = 9 };
  static bool is_covered[PARAMETERS];
  word network, shapes[2], space = allocate(MIB);
  size_t bytes;
  OK(cudnnCreateRNNDescriptor, AT(&network));
  OK(cudnnSetRNNDescriptor_v8, network, 0, CUDNN_LSTM, CUDNN_RNN_DOUBLE_BIAS, CUDNN_BIDIRECTIONAL,
     CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, 0, 0, 32, 64, 16, 2);
  OK(cudnnGetRNNWeightSpaceSize, 0, network, AT(&bytes));
  assert_int_equal(bytes, PARAMETERS * sizeof(float));
  for (size_t i = 0; i < 2; i++) OK(cudnnCreateTensorDescriptor, AT(&shapes[i]));
  for (word at = 0; at < (word)PASSES * MATRICES; at++) {
    word starts[2];
    OK(cudnnGetRNNWeightParams, 0, network, at / MATRICES, bytes, space, at % MATRICES, shapes[0],
       AT(&starts[0]), shapes[1], AT(&starts[1]));
    for (size_t i = 0; i < 2 && starts[i]; i++) {
      int type, rank, sizes[3], strides[3];
      OK(cudnnGetTensorNdDescriptor, shapes[i], 3, AT(&type), AT(&rank), AT(sizes), AT(strides));
      memset(is_covered + (starts[i] - space) / sizeof(float), true,
             (size_t)sizes[1] * (size_t)sizes[2]);
    }
  }
  assert_null(memchr(is_covered, false, sizeof is_covered));
}
