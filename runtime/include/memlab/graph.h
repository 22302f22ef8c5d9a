/* Capturing a CUDA graph, as PyTorch's allocator sees it.
 *
 * A capture begins on one stream, and takes in each stream that waits for an event of one that it
 * has. Their requests go to the graph's private pool. Their launches, copies and waits take no time
 * and move no data, and they cannot be synchronized or queried. Until the capture ends, a freed
 * block that other streams use stays in flight, and the pytorch policy releases no cache to retry.
 */
#ifndef MEMLAB_GRAPH_H
#define MEMLAB_GRAPH_H

#include "memlab/pool.h"

ML_BEGIN_DECLS

#define ML_MAX_GRAPH_STREAMS 256

typedef struct ml_graph_options {
  ml_stream stream;     /* Default: the device's default stream. */
  ml_private_pool pool; /* To share. Default: a new one. */
} ml_graph_options;

/* As CUDAGraph.capture_begin. To do as torch.cuda.graph, first call ml_device_synchronize and
 * ml_release_cached_memory. Options may be null. A device has one capture at a time.
 *
 * The graph is one more user of `pool`, until a call of ml_private_pool_release. */
ML_API ml_status ml_graph_begin_sized(ml_device device, const ml_graph_options *options,
                                      size_t size, ml_private_pool *pool);
static inline ml_status ml_graph_begin(ml_device device, const ml_graph_options *options,
                                       ml_private_pool *pool) {
  return ml_graph_begin_sized(device, options, sizeof *options, pool);
}

ML_API ml_status ml_graph_end(ml_device device);

ML_END_DECLS

#endif
