/* Who may use a region. It matters only without concurrent managed access, where the driver leaves
 * a breach undefined or ends the process, so it is checked here for every backend. */
#include <string.h>

#include "managed/regions.h"

/* Only an attachment to a single stream ends with that stream. */
static ml_attaching settled(const ml_allocation *allocation, size_t count) {
  ml_attaching first = {.attachment = allocation->first_attachment};
  if (count == 0) return first;
  ml_attaching last = allocation->attachings.items[count - 1];
  bool has_lapsed =
      last.attachment == ML_ATTACH_SINGLE_STREAM && ml_stream_is_gone(last.from.stream);
  return has_lapsed ? first : last;
}

/* Work on a stream follows what was queued before it. Anything else sees what has happened. */
static size_t count_in_force(const ml_allocation *allocation, ml_stream stream) {
  size_t count = allocation->attachings.count;
  while (!stream && count > 0 && !ml_has_happened(allocation->attachings.items[count - 1].from))
    count--;
  return count;
}

static ml_attaching in_force(const ml_allocation *allocation, ml_stream stream) {
  return settled(allocation, count_in_force(allocation, stream));
}

static void forget_replaced(ml_allocation *allocation) {
  ml_attaching *items = allocation->attachings.items;
  size_t replaced = 0;
  while (replaced + 1 < allocation->attachings.count && ml_has_happened(items[replaced + 1].from))
    replaced++;
  if (replaced == 0) return;
  allocation->attachings.count -= replaced;
  memmove(items, items + replaced, allocation->attachings.count * sizeof *items);
}

typedef struct attach_work {
  const ml_view *view;
  ml_attachment attachment;
} attach_work;

static ml_status submit_attach(ml_queue *queue, const void *work) {
  const attach_work *wanted = work;
  const ml_managed_ops *ops = wanted->view->ops;
  return ops->attach ? ops->attach(wanted->view->extent.memory, wanted->attachment, queue) : ML_OK;
}

static ml_status check_attachment(const ml_view *view, ml_stream stream, ml_attachment attachment) {
  if (attachment != ML_ATTACH_GLOBAL && attachment != ML_ATTACH_HOST &&
      attachment != ML_ATTACH_SINGLE_STREAM)
    return ml_fail(ML_INVALID_ARGUMENT, "%u is not an attachment", (unsigned)attachment);
  if (attachment == ML_ATTACH_SINGLE_STREAM && ml_stream_index(stream) == 0)
    return ml_fail(ML_INVALID_ARGUMENT,
                   "the default stream cannot take a single_stream attachment");
  if (view->extent.size != view->allocation->size)
    return ml_fail(ML_INVALID_ARGUMENT,
                   "an attachment covers a whole allocation, not a part of one");
  return ML_OK;
}

static ml_status attach(const ml_view *view, ml_stream stream, ml_attachment attachment) {
  ml_allocation *allocation = view->allocation;
  ml_attaching added = {.attachment = attachment ? attachment : ML_ATTACH_SINGLE_STREAM};
  ml_place place;
  if (!stream) stream = ml_default_stream(allocation->owner.device);
  ML_TRY(check_attachment(view, stream, added.attachment));
  ML_TRY(ml_find_place(view, ml_stream_device(stream), &place));
  forget_replaced(allocation);
  ML_TRY(ml_array_reserve(&allocation->attachings, 1));

  ML_TRY(ml_submit(stream, submit_attach, &(attach_work){view, added.attachment}));
  added.from = ml_end_of(stream);
  ml_status status = ml_stream_record(stream, &added.from);
  ml_array_push(&allocation->attachings, added);
  return status;
}

ml_status ml_region_attach(ml_region region, ml_stream stream, ml_attachment attachment) {
  ML_RETURN_WITH_VIEW("attach", region, view, attach(&view, stream, attachment));
}

static ml_status read_attachment(const ml_view *view, ml_attachment *attachment) {
  ML_TRY(ml_require(attachment));
  *attachment = in_force(view->allocation, 0).attachment;
  return ML_OK;
}

ml_status ml_region_attachment(ml_region region, ml_attachment *attachment) {
  ML_RETURN_WITH_VIEW("attachment", region, view, read_attachment(&view, attachment));
}

static ml_status check_host_access(const ml_allocation *allocation) {
  if (allocation->owner.has_concurrent_access) return ML_OK;
  ml_attaching now = in_force(allocation, 0);
  bool is_quiet =
      now.attachment == ML_ATTACH_GLOBAL
          ? ml_device_is_idle(allocation->owner.device)
          : now.attachment == ML_ATTACH_HOST || ml_has_happened(ml_end_of(now.from.stream));
  if (is_quiet) return ML_OK;
  return ml_fail(ML_NOT_SUPPORTED,
                 "%s lacks concurrent managed access, so the host cannot use the region while work "
                 "that it is attached to is running: synchronize first",
                 allocation->owner.name);
}

ml_status ml_check_access(const ml_view *view, const ml_place *place, ml_stream stream,
                          bool writes) {
  if (writes && view->is_const) return ml_fail(ML_INVALID_ARGUMENT, "a const region is read-only");
  if (!place->backend) return check_host_access(view->allocation);
  if (place->has_concurrent_access) return ML_OK;

  ml_attaching now = in_force(view->allocation, stream);
  bool is_single = now.attachment == ML_ATTACH_SINGLE_STREAM;
  if (now.attachment == ML_ATTACH_GLOBAL || (is_single && now.from.stream == stream)) return ML_OK;
  return ml_fail(ML_NOT_SUPPORTED,
                 "the region is attached to %s, and %s lacks concurrent managed access",
                 is_single ? "another stream" : "the host", place->name);
}
