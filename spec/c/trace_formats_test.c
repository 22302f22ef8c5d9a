/* The .trace format, the choice of a reader, and a track's statistics. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format/formats.h"
#include "random_trace.h"
#include "trace/walker.h"
#include "trace_files.h"

#define FIXTURE FIXTURES "/format-1.trace"
#define OPENING "# memlab trace 1\n"
#define CLOSING "# end of memlab trace\n"
#define SEGMENT "device 0 has_segments\nsegment_alloc 0x1000 4096 0\n"

#define assert_rewritten(text, lines) assert_string_equal(text_of(load_text(text)), lines)
#define assert_literal_refused(bytes, message)                                                     \
  assert_bytes_refused(bytes, sizeof(bytes) - 1, message)

static const char plain[] = "# A comment\n"
                            "a 18446744073709551615 1152921504606846975 7\n"
                            "a\t5  0 0\n"
                            "  r 18446744073709551615 3\n"
                            "f 18446744073709551615\n"
                            "a 18446744073709551615 512 3\n"
                            "s 7\ne\np\nf 5\n";

static const char plain_lines[] =
    "a 0 1152921504606846975 7\na 1 0 0\nr 0 3\nf 0\na 2 512 3\ns 7\ne\np\nf 1\n";

TEST(a_plain_trace_is_written_back_plain) {
  assert_read_however_saved(plain, plain_lines);
  const ml_trace *trace = load_text(plain);
  const ml_track *track = &trace->tracks.items[0];
  assert_string_equal(ml_trace_format(trace), "trace");
  assert_string_equal(ml_trace_text(trace, track->policy), "pytorch");
  assert_int_equal(track->ops.count, 9);
  assert_int_equal(track->streams.count, 3);
  assert_memory_equal(track->streams.items, ((uint64_t[]){0, 7, 3}), 3 * sizeof(uint64_t));
  assert_int_equal(track->ops.items[3].size, ML_MAX_OP_SIZE);
  assert_int_equal(track->ops.items[3].stream, 1);
}

TEST(a_file_of_comments_has_no_events) {
  ml_track_info info = describe_text("# memlab trace of nothing\n\n#Action,Pointer,Size,Stream");
  assert_int_equal(info.history, ML_HISTORY_NONE);
  assert_int_equal(info.ops, 0);
}

TEST(an_id_names_its_latest_block_as_ids_of_its_size_become_common) {
  char *text;
  size_t size;
  FILE *file = open_memstream(&text, &size);
  fputs("a 5000 1 0\na 5001 2 0\nf 5001\n", file);
  for (int id = 0; id < 5000; id++) fprintf(file, "a %d 0 0\n", id);
  fputs("a 5001 4 0\nf 5000\nf 5001\n", file);
  fclose(file);
  ml_track_info info = describe_text(text);
  free(text);
  assert_int_equal(info.peak_requested_bytes, 5);
  assert_int_equal(info.final_requested_bytes, 0);
}

TEST(a_line_may_end_anywhere_in_the_buffer_or_outgrow_it) {
  static char text[300 * KIB];
  for (size_t length = 128 * KIB - 3; length <= 128 * KIB + 1; length++) {
    memset(text, '#', length);
    memcpy(text + length, "\r\ne\r\nf 1\r\n", sizeof "\r\ne\r\nf 1\r\n");
    assert_refused(text, ":3: ID 1 is unknown");
  }
  char *name = stpcpy(text, "begin \"");
  memset(name, 'x', 280 * KIB);
  stpcpy(name + 280 * KIB, "\"\nend\n");
  assert_rewritten(text, text);
}

TEST(devices_may_take_turns_and_need_few_declarations) {
  assert_rewritten(
      "device 3\na 1 8 0 tag=C:\\w pool=9 t=5\ndevice 1\na 1 16 0x7f00\ndevice 3\nf 1\n",
      "device 1\nstream 1 handle=0x7f00\na 0 16 1\n"
      "device 3 has_times\npool 1 second=9\na 0 8 0 tag=\"C:\\\\w\" pool=1 t=5\nf 0\n");
}

TEST(a_malformed_line_is_refused_with_its_number) {
  assert_refused("a 1 8 0\n\nf 2\n", ":3: ID 2 is unknown");
  assert_refused("a 1 8 0\nf 1\nr 1 2\n", ":3: ID 1 is already freed");
  assert_refused("a 1 8 0\r\na 1 8 0\r\n", ":2: ID 1 is already in use");
  assert_refused("a 1 8\n", ":1: too few fields for 'a ID BYTES STREAM'");
  assert_refused("s 1 2\n", ":1: too many fields for 's STREAM'");
  assert_refused("e\nx 1\n", ":2: unknown op 'x'");
  assert_refused("a 1 1152921504606846976 0\n", ":1: BYTES must be a whole number from 0 to 1152");
  assert_refused("a 1 1.23E+09 0\n", ":1: BYTES must be a whole number");
  assert_refused("a 18446744073709551616 8 0\n", ":1: ID must be a whole number");
  assert_refused("a -1 8 0\n", ":1: ID must be a whole number");
  assert_refused("a 1 8 0 slack=4294967296\n", ":1: slack must be a whole number");
  assert_refused("a 1 8 0 colour=red\n", ":1: 'a' has no attribute 'colour'");
  assert_refused("e t=1 t=2\n", ":1: t is given twice");
  assert_refused("e t= 1\n", ":1: t has no value");
  assert_refused("e t\n", ":1: t needs = and a value");
  assert_refused("device 0 unified=0\n", ":1: unified takes no value");
  assert_refused("begin \"step\n", ":1: a quote is not closed");
  assert_refused("begin \"a\"b\"\n", ":1: text goes on after its closing quote");
  assert_refused("begin \"C:\\work\"\n", ":1: in quotes, a backslash");
  assert_refused("begin \"\\x00\"\n", ":1: in quotes, a backslash");
  assert_literal_refused("a 1 8 0\na 2 8 0\na 3 8 0\0\0\n", ":3: there is a NUL byte");
}

TEST(a_file_cannot_make_a_track_unsound) {
  assert_refused("e t=5\ne t=4\n", ":2: time goes back");
  assert_refused("end\n", ":1: no scope is open");
  assert_refused("begin a\nbegin b\nend\ne\n", ":1: this scope never ends");
  assert_refused("a 1 8 0\ns 1 up_to=1\n", ":2: ID 1 is not freed yet");
  assert_refused("release_pool 0\n", ":1: pool 0 is not private");
  assert_refused("e stack=1\n", ":1: no earlier line defines stack 1");
  assert_refused("stack 1 4\n", ":1: no earlier line defines frame 4");
  assert_refused("stack 1\nstack 1\n", ":2: stack 1 is defined twice");
  assert_refused("s 4\nstream 4\n", ":2: stream 4 exists already");
  assert_refused("stream 1 stand_in\ns 2\n", ":2: stream 2 must be named before any stand_in");
  assert_refused("e\ndevice 0 capacity=1\n", ":2: device 0 has begun");
  assert_refused("e\ntrace epoch=1\n", ":2: the trace line comes before");
  assert_refused("trace no_devices\ne\n", ":2: the trace line says no_devices");
  assert_refused("e\nolder_block 1 8 0\n", ":2: older blocks come before any op");
  assert_refused("older_block 1 8 0 size=4\n", ":1: the block's size is less");
}

static void assert_too_many(const char *format, unsigned count, const char *message) {
  char *text;
  size_t size;
  FILE *file = open_memstream(&text, &size);
  for (unsigned i = 0; i <= count; i++) fprintf(file, format, i);
  fclose(file);
  assert_refused(text, message);
  free(text);
}

TEST(streams_pools_and_devices_are_limited) {
  assert_too_many("s %u\n", ML_MAX_STREAMS, ":65537: a device can have only 65536 streams");
  assert_too_many("oom 1 0 pool=%u\n", 65536, ":65537: a device can have only 65536 pools");
  assert_too_many("device %u\n", ML_MAX_DEVICES, ":4097: a trace can have only 4096 devices");
}

TEST(a_layout_must_be_one_that_an_allocator_could_have) {
  assert_refused("segment_alloc 0x1000 4096 0\n", ":1: a segment needs has_segments");
  assert_refused(SEGMENT "a 1 8 0\n", ":3: a device that has_segments needs every address");
  assert_refused(SEGMENT "segment_map 0x1fff 8 0\n", ":3: the 8 bytes at 0x1fff overlap memory");
  assert_refused(SEGMENT "segment_map 0x8000 0 0\n", ":3: the 0 bytes at 0x8000 cannot be");
  assert_refused(SEGMENT "segment_map 0xffffffffffffffff 8 0\n", ":3: the 8 bytes at 0xfffffffff");
  assert_refused(SEGMENT "segment_free 0x2000 8 0\n", ":3: the 8 bytes at 0x2000 are not held");
  assert_refused(SEGMENT "segment_free 0x1000 8 0\n",
                 ":3: the 8 bytes at 0x1000 are not one whole");
  assert_refused(SEGMENT "segment_unmap 0x1000 8 0\n", ":3: the 8 bytes at 0x1000 are not expand");
  assert_refused(SEGMENT "segment_alloc 0x2000 8 0\na 1 8 0 at=0x1ffc\n",
                 ":4: the 8 bytes at 0x1ffc are not inside a segment");
  assert_refused(SEGMENT "a 1 8 0 at=0x1000\na 2 8 0 at=0x1007\n",
                 ":4: the 8 bytes at 0x1007 overlap a live block");
  assert_refused(SEGMENT "a 1 8 0 at=0x1000\nsegment_free 0x1000 4096 0\n",
                 ":4: the 4096 bytes at 0x1000 still have a live block");
}

TEST(mapped_stretches_join_and_part) {
#define JOINED                                                                                     \
  "device 0 has_segments\nsegment_map 0x300 256 0\nsegment_map 0x100 256 0\n"                      \
  "segment_map 0x200 256 0\n"
#define PARTED JOINED "segment_unmap 0x180 256 0\n"
  assert_int_equal(describe_text(JOINED "a 1 768 0 at=0x100\n").allocs, 1);
  assert_int_equal(describe_text(PARTED "a 1 128 0 at=0x100\na 2 384 0 at=0x280\n").allocs, 2);
  assert_refused(PARTED "a 1 129 0 at=0x100\n", ":6: the 129 bytes at 0x100 are not inside");
  assert_refused(PARTED "a 1 8 0 at=0x27f\n", ":6: the 8 bytes at 0x27f are not inside");
  assert_refused(JOINED "segment_unmap 0x100 8 0\na 1 8 0 at=0x100\n", ":6: the 8 bytes at 0x100");
}

TEST(files_that_were_joined_may_each_have_a_byte_order_mark) {
#define MARK "\xEF\xBB\xBF"
  assert_string_equal(text_of(load_text(MARK "e\n" MARK "# more\n" MARK "p\n")), "e\np\n");
}

TEST(a_rounded_number_is_named_for_what_it_is) {
  assert_refused("a 1 1.07374e+09 0\n", ":1: BYTES must be a whole number");
  assert_error_mentions("'1.07374e+09', which a spreadsheet or awk has probably rounded");
}

TEST(a_caller_sets_limits_of_its_own) {
  ml_trace *trace = NULL;
  write_text(INPUT, "e\ne\n");
  assert_status(ml_trace_load_within(INPUT, &(ml_file_limits){.max_events = 1}, &trace),
                ML_BAD_INPUT);
  assert_error_mentions(":2: a trace can have only 1 events; --max-events raises that limit");

  /* One whose struct ends before a field gets the default for it. */
  assert_ok(ml_trace_load_within_sized(INPUT, &(ml_file_limits){.max_events = 1},
                                       offsetof(ml_file_limits, max_events), &trace));
  ml_trace_destroy(trace);
}

TEST(older_memory_is_in_order_and_does_not_overlap) {
#define OLDER "device 0 has_segments\nolder_segment 0x1000 4096 0\n"
  assert_refused(SEGMENT "older_segment 0x8000 8 0\n", ":3: older segments come before any op");
  assert_refused(OLDER "older_segment 0x1800 8 0\n", ":3: the 8 bytes at 0x1800 overlap memory");
  assert_refused(OLDER "older_segment 0xff8 8 0\n", ":3: the 8 bytes at 0xff8 are out of order");
  assert_refused(OLDER "older_block 1 8 0 at=0x1ff0 size=32\n", ":3: the 32 bytes at 0x1ff0 are");
  assert_refused(OLDER "older_block 1 8 0 at=0x1000 size=512\nolder_block 2 8 0 at=0x1100\n",
                 ":4: the 8 bytes at 0x1100 start before the end");
}

TEST(version_1_is_read_as_it_always_was) {
  const ml_trace *trace = load_file(FIXTURE);
  assert_int_equal(trace->epoch_ns, 1700000000 * SECOND);
  assert_int_equal(trace->tracks.count, 4);
  const ml_track *track = &trace->tracks.items[0];
  assert_int_equal(track->capacity, 24 * GIB);
  assert_int_equal(track->stand_in_streams, 1);
  assert_int_equal(track->pools.items[2].first, 7);
  assert_int_equal(track->older_blocks.items[0].size, 1024);
  assert_string_equal(ml_trace_text(trace, track->ops.items[0].label), "step \"one\"\n\xff é");

  const ml_op *freed = &track->ops.items[4];
  assert_int_equal(freed->kind, ML_OP_FREE);
  assert_int_equal(freed->size, 20000000);
  assert_int_equal(freed->address, 0x7f0020000000);
  assert_int_equal(freed->time_ns, 2500);
  assert_string_equal(ml_trace_text(trace, freed->label), "weights");
  ml_frame outer = ml_trace_frame(trace, track->ops.items[2].stack, 1);
  assert_string_equal(ml_trace_text(trace, outer.file), "C:\\work\\train.py");
  assert_int_equal(outer.line, 40);

  size_t size;
  char *fixture = strdup(contents_of(FIXTURE, &size));
  assert_ok(ml_trace_save(trace, "again.trace"));
  assert_string_equal(contents_of("again.trace", &size), fixture);
  free(fixture);
}

TEST(later_versions_are_written_back_as_they_were) {
  const char *paths[] = {FIXTURES "/format-2.trace", FIXTURES "/format-3.trace"};
  for (size_t i = 0, size; i < COUNT_OF(paths); i++) {
    char *fixture = strdup(contents_of(paths[i], &size));
    assert_ok(ml_trace_save(load_file(paths[i]), "again.trace"));
    assert_string_equal(contents_of("again.trace", &size), fixture);
    free(fixture);
  }
}

TEST(any_trace_survives_a_round_trip) {
  for (uint64_t seed = 1; seed <= 400; seed++) {
    const char *path = seed % 4 ? "random.trace" : "random.TRACE.gz";
    ml_trace *trace = random_trace(seed);
    assert_ok(ml_trace_save(trace, path));
    assert_same_trace(load_file(path), trace);
    ml_trace_destroy(trace);
    unlink(path);
  }
}

static void assert_prefixes_refused(const char *path, size_t harmless_loss) {
  size_t size;
  assert_ok(ml_trace_save(load_file(FIXTURE), path));
  const char *bytes = contents_of(path, &size);
  for (size_t length = 0; length < size - harmless_loss; length++) {
    assert_bytes_refused(bytes, length, ":");
    if (length > 1) assert_error_mentions("cut short");
  }
}

TEST(a_written_file_that_is_cut_short_anywhere_is_refused) {
  assert_prefixes_refused("whole.trace", strlen("\n"));
  assert_prefixes_refused("whole.trace.gz", 0);
}

TEST(a_written_file_holds_one_trace_of_a_known_version) {
  assert_read_however_saved(OPENING "e\n" CLOSING, "e\n");
  assert_refused("# memlab trace 4\nnew_op\n", ":1: this is memlab trace 4");
  assert_refused("track_alloc 5\ntrack_free 6\n", ":2: only 5 bytes are tracked");
  assert_refused("device 0 older_tracked=0xfffffffffffffff\ntrack_alloc 1\n",
                 ":2: a device can track");
  assert_refused(OPENING CLOSING "e\n", ":3: the trace goes on after");
  assert_refused(OPENING "e\n" OPENING CLOSING, ":3: a second trace starts here");
}

TEST(a_damaged_gzip_is_refused) {
  size_t size;
  assert_ok(ml_trace_save(load_text(plain), "plain.trace.gz"));
  char bytes[256];
  const char *packed = contents_of("plain.trace.gz", &size);
  memcpy(bytes, packed, size);
  bytes[size - 6] ^= 1; /* In the checksum. */
  assert_bytes_refused(bytes, size, ": byte ");
  assert_error_mentions("the gzip data is damaged");
}

TEST(the_content_chooses_the_reader_and_may_come_from_standard_input) {
  const char *lookalike = "a 0 8 0 tag=\",Action,Pointer,Size,Stream,\"\n";
  assert_rewritten(lookalike, lookalike);
  write_text("named.pickle.gz", plain);
  assert_string_equal(text_of(load_file("named.pickle.gz")), plain_lines);

  assert_ok(ml_trace_save(load_text(plain), "plain.trace.gz"));
  int original = dup(STDIN_FILENO), file = open("plain.trace.gz", O_RDONLY | O_CLOEXEC);
  dup2(file, STDIN_FILENO);
  assert_string_equal(text_of(load_file("-")), plain_lines);
  ml_trace *trace;
  assert_status(ml_trace_load("-", &trace), ML_BAD_INPUT);
  assert_error_mentions("standard input: byte 0: the file is empty");
  dup2(original, STDIN_FILENO);
  close(original);
  close(file);
}

TEST(a_file_given_by_mistake_is_named_for_what_it_is) {
  assert_refused("", ": byte 0: the file is empty");
  assert_refused("version https://git-lfs.github.com/spec/v1\n", ":1: this is a Git LFS stub");
  assert_refused("PK\3\4archive/data.pkl", ": byte 0: this is a zip archive, such as a model");
  assert_refused("GGUF\3", ": byte 0: this is a model checkpoint in GGUF");
  assert_literal_refused("\x80\x04\0\0\0\0\0\0{\"w\":",
                         ": byte 0: this is a model checkpoint in s");
  assert_refused("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.",
                 ": byte 0: this is a model checkpoint from torch.save");
  assert_refused("(dp0\nVsegments\n", ": byte 0: this is a pickle of protocol 0 or 1");
  assert_refused("BZh91AY", ": byte 0: this is compressed with bzip2");
  assert_refused("\n{\"schemaVersion\": 1,\n\"traceEvents\": [", ":2: this is a PyTorch profiler");
  assert_error_mentions("torch.cuda.memory._record_memory_history()");
  assert_refused("{\"segments\": []}", ":1: this is JSON");
  assert_refused("<!DOCTYPE html>", ":1: this is a web page");
  assert_refused("#!/usr/bin/env memlab\nlocal ml = require 'memlab'\n",
                 ":2: this is a Lua script");
  assert_refused("\x89PNG\r\n\x1a\n", ": byte 0: this is binary data");
  assert_refused("\xFF\xFE\x65", ": byte 3: the UTF-16 text is cut short");
  assert_refused("Dear diary\n", ":1: unknown op 'Dear'; memlab reads");

  ml_trace *trace;
  assert_status(ml_trace_load("missing", &trace), ML_SYSTEM_ERROR);
  assert_error_mentions("missing: cannot read it: No such file");
  assert_int_equal(mkdir("folder", 0700), 0);
  assert_status(ml_trace_load("folder", &trace), ML_BAD_INPUT);
  assert_error_mentions("folder: this folder has no recording");
  rmdir("folder");
}

TEST(a_profiler_trace_is_known_even_as_one_long_word) {
  static char text[300 * KIB];
  memset(stpcpy(text, "{\"traceEvents\":["), '0', 280 * KIB);
  assert_refused(text, ":1: this is a PyTorch profiler trace");
}

TEST(each_format_is_whole_and_is_chosen_by_its_own_extension) {
  for (const ml_format *const *each = ml_formats; *each; each++) {
    const ml_format *format = *each, *chosen;
    assert_true(format->name && format->title && format->extensions[0]);
    assert_null(format->extensions[COUNT_OF(format->extensions) - 1]);
    if (format->read) assert_true(format->noun && format->plural);
    if (format->read && format != &ml_text_format) assert_non_null(format->recognise);

    char path[64];
    bool is_gzipped, is_written = format->write || format->exporter;
    snprintf(path, sizeof path, "a.b/c.%s.GZ", format->extensions[0]);
    ml_status status = ml_choose_output_format(path, &chosen, &is_gzipped);
    assert_int_equal(status == ML_OK && chosen == format && is_gzipped, is_written);
  }
}

TEST(the_export_for_perfetto_has_a_function_of_its_own) {
  const ml_trace *trace = load_text("a 1 1000 0\n");
  assert_status(ml_trace_save(trace, "out.json"), ML_INVALID_ARGUMENT);
  assert_error_mentions("ml_trace_export_perfetto");
  assert_status(ml_trace_export_perfetto(trace, "out.trace", ML_FIGURES_RECORDED, NULL),
                ML_INVALID_ARGUMENT);
  assert_status(ml_trace_export_perfetto(NULL, "out.json", ML_FIGURES_RECORDED, NULL),
                ML_INVALID_ARGUMENT);
  assert_ok(ml_trace_export_perfetto(trace, "out.json", ML_FIGURES_RECORDED, NULL));
  size_t size;
  assert_non_null(strstr(contents_of("out.json", &size), "{\"bytes\":2097152}"));
}

TEST(saving_needs_a_known_extension_and_a_folder) {
  const ml_trace *trace = load_text(plain);
  assert_status(ml_trace_save(trace, "out.gz"), ML_INVALID_ARGUMENT);
  assert_error_mentions("out.gz: the name must end in .trace, .csv or .pickle");
  assert_int_not_equal(access("out.gz", F_OK), 0);
  assert_status(ml_trace_save(trace, "missing/out.trace"), ML_SYSTEM_ERROR);
}

TEST(figures_count_what_is_older_than_the_trace) {
  ml_track_info info;
  const ml_trace *trace = load_file(FIXTURE);
  assert_ok(ml_trace_describe(trace, 0, &info));
  assert_string_equal(info.name, "NVIDIA A10");
  assert_int_equal(info.history, ML_HISTORY_PARTIAL);
  assert_int_equal(info.allocs, 2);
  assert_int_equal(info.frees, 3);
  assert_int_equal(info.ooms, 1);
  assert_int_equal(info.streams, 2);
  assert_int_equal(info.duration_ns, 4000);
  assert_int_equal(info.peak_requested_bytes, 1000 + 4 * MIB + 30000000);
  assert_int_equal(info.final_requested_bytes, 1000);
  assert_int_equal(info.peak_reserved_bytes, 62 * MIB);
  assert_int_equal(info.final_reserved_bytes, 2 * MIB);

  assert_ok(ml_trace_describe(trace, 1, &info));
  assert_null(info.name);
  assert_int_equal(info.allocs, 1);
  assert_int_equal(info.peak_requested_bytes, 4096 + 10 * MIB + 512);
  assert_int_equal(info.peak_reserved_bytes, 0);

  assert_ok(ml_trace_describe(trace, 2, &info));
  assert_int_equal(info.index, 5);
  assert_int_equal(info.history, ML_HISTORY_COMPLETE);

  assert_ok(ml_trace_describe(trace, 3, &info));
  assert_int_equal(info.history, ML_HISTORY_NONE);
  assert_int_equal(info.final_requested_bytes, 0);
  assert_status(ml_trace_describe(trace, 4, &info), ML_INVALID_ARGUMENT);
}

static void assert_in_flight(const char *text, uint64_t bytes) {
  const ml_track *track = load_text(text)->tracks.items;
  ml_waiting waiting = {0};
  for (size_t i = 0; i < track->ops.count; i++)
    assert_ok(ml_waiting_step(&waiting, track, &track->ops.items[i]));
  ml_waiting_destroy(&waiting);
  assert_int_equal(waiting.bytes, bytes);
  assert_int_equal(describe_text(text).final_requested_bytes, 0);
}

TEST(a_freed_block_is_in_flight_and_not_requested_until_its_other_streams_are_done) {
#define WAITING "a 1 1 0\na 2 2 0\nr 1 5\nr 1 5\nr 2 5\nr 2 6\ns 5\nf 1\nf 2\n"
  assert_in_flight(WAITING, 3);
  assert_in_flight(WAITING "s 5\n", 2);
  assert_in_flight(WAITING "s 5\ns 6\n", 0);
  assert_in_flight(WAITING "s 6\ns 5 up_to=1\n", 2);
  assert_in_flight(WAITING "s 6\ns 5 up_to=2\n", 0);
  assert_in_flight(WAITING "e\n", 0);
  assert_in_flight(WAITING "e\na 3 4 0\nr 3 6\nf 3\ns 5\ns 6 up_to=2\n", 4);
  assert_in_flight("a 1 1 5\nr 1 5\nf 1\n", 0);
  assert_in_flight(SEGMENT "a 1 8 0 at=0x1000\nr 1 5\nf 1\nsegment_free 0x1000 4096 0\n", 0);
}

TEST(a_figure_too_large_to_count_stops_at_the_largest) {
  char text[2048], *end = text;
  for (int id = 0; id < 17; id++) end += sprintf(end, "a %d %" PRIu64 " 0\n", id, ML_MAX_OP_SIZE);
  stpcpy(end, "f 0\nf 1\n");
  ml_track_info info = describe_text(text);
  assert_int_equal(info.peak_requested_bytes, UINT64_MAX);
  assert_int_equal(info.final_requested_bytes, 15 * ML_MAX_OP_SIZE);
}
