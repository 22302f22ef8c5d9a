/* What a get or a release seldom needs: discarding buffers, and following those in flight. */
#include "bounce/free_list.h"

/* What one get or release may look at, on average, however many streams have buffers in flight. */
enum { CHAINS_PER_CALL = 64 };

void ml_list_discard(ml_free_list *list, ml_buffer_record *unwanted) {
  ML_ASSERT(list->stats.held_bytes >= unwanted->memory.size);
  list->stats.held_bytes -= unwanted->memory.size;
  if (list->below) {
    ml_list_take_back(list->below, unwanted);
  } else {
    unwanted->next = list->discarded;
    list->discarded = unwanted;
  }
}

void ml_list_change_size(ml_free_list *list, uint64_t size) {
  if (list->below) ml_list_resize(list->below, size);
  list->stats.buffer_size = size;
  ml_list_shrink(list, 0);
}

static ml_event last_use(const ml_buffer_record *used) {
  return used->uses.items[used->uses.count - 1];
}

static void enter_chain(ml_free_list *list, ml_buffer_record *added) {
  ml_event event = last_use(added);
  ml_buffer_record **chain = &list->chains;
  for (size_t seen = 0; seen < CHAINS_PER_CALL && *chain && last_use(*chain).stream != event.stream;
       seen++)
    chain = &(*chain)->next_chain;
  list->stats.num_in_flight++;
  if (!*chain || last_use(*chain).stream != event.stream) {
    added->next = NULL;
    added->last_in_chain = added;
    added->next_chain = *chain;
    *chain = added;
    return;
  }

  ml_buffer_record *last = (*chain)->last_in_chain, *next_chain = (*chain)->next_chain;
  ml_buffer_record **place = last_use(last).ticket <= event.ticket ? &last->next : chain;
  while (*place && last_use(*place).ticket <= event.ticket) place = &(*place)->next;
  added->next = *place;
  *place = added;
  (*chain)->last_in_chain = added->next ? last : added;
  (*chain)->next_chain = next_chain;
}

static ml_buffer_record *leave_chain(ml_free_list *list, ml_buffer_record **chain) {
  ml_buffer_record *first = *chain;
  if (first->next) {
    first->next->last_in_chain = first->last_in_chain;
    first->next->next_chain = first->next_chain;
  }
  *chain = first->next ? first->next : first->next_chain;
  list->stats.num_in_flight--;
  return first;
}

bool ml_list_keep_in_flight(ml_free_list *list, ml_buffer_record *detached) {
  while (detached->uses.count > 0 && ml_has_happened(last_use(detached))) detached->uses.count--;
  if (detached->uses.count == 0) return false;
  enter_chain(list, detached);
  return true;
}

void ml_list_poll_chains(ml_free_list *list) {
  size_t busy = 0;
  for (ml_buffer_record **chain = &list->chains; *chain;) {
    if (ml_has_happened(last_use(*chain))) {
      ml_list_file_away(list, leave_chain(list, chain));
    } else {
      chain = &(*chain)->next_chain;
      busy++;
    }
  }
  list->polls_to_skip = busy / CHAINS_PER_CALL;
}

void ml_list_pass_down(ml_free_list *list) {
  ml_list_shrink(list, 0);
  while (list->chains) ml_list_discard(list, leave_chain(list, &list->chains));
}
