/* Streams, and the capture of a graph. */
#include "program.h"

static int capture_status(word stream) {
  int status;
  OK(cudaStreamIsCapturing, stream, AT(&status));
  return status;
}

ATTACHED_TEST(a_capture_spreads_to_streams_that_wait_for_it_and_ends_for_all) {
  word origin, joiner, other, event, graph;
  OK(cudaStreamCreate, AT(&origin));
  OK(cudaStreamCreate, AT(&joiner));
  OK(cudaStreamCreate, AT(&other));
  OK(cudaEventCreate, AT(&event));
  OK(cudaStreamBeginCapture, origin);
  OK(cudaStreamBeginCapture, other);
  assert_int_equal(capture_status(joiner), cudaStreamCaptureStatusNone);
  OK(cudaEventRecord, event, origin);
  OK(cudaStreamWaitEvent, joiner, event);
  assert_int_equal(capture_status(joiner), cudaStreamCaptureStatusActive);
  OK(cudaStreamEndCapture, origin, AT(&graph));
  assert_int_equal(capture_status(joiner), cudaStreamCaptureStatusNone);
  assert_int_equal(capture_status(other), cudaStreamCaptureStatusActive);
  assert_int_equal(CALL(cudaStreamEndCapture, origin, AT(&graph)), cudaErrorIllegalState);
}
