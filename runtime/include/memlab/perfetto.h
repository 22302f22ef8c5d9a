/* A trace in the Trace Event Format, for Perfetto: a process for each track, with its scopes as
 * slices, its memory as counters and its streams as threads. */
#ifndef MEMLAB_PERFETTO_H
#define MEMLAB_PERFETTO_H

#include "memlab/replay.h"

ML_BEGIN_DECLS

typedef enum ml_figure_source {
  ML_FIGURES_RECORDED, /* As far as a track has them. The rest come from its replay. */
  ML_FIGURES_REPLAYED,
} ml_figure_source;

/* The path ends in .json or .json.gz, and the file appears whole or not at all. `options` is null,
 * or has those of each track's replay. */
ML_API ml_status ml_trace_export_perfetto_sized(const ml_trace *trace, const char *path,
                                                ml_figure_source source,
                                                const ml_replay_options *options, size_t size);
static inline ml_status ml_trace_export_perfetto(const ml_trace *trace, const char *path,
                                                 ml_figure_source source,
                                                 const ml_replay_options *options) {
  return ml_trace_export_perfetto_sized(trace, path, source, options, sizeof *options);
}

ML_END_DECLS

#endif
