#include "format/ranks/listing.h"

#include <sys/stat.h>
#include <zlib.h>

#include "core/map.h"
#include "format/formats.h"
#include "format/ranks/members.h"
#include "format/ranks/names.h"

static ml_status add_pattern_if_recording(ml_members *members, const ml_member *member,
                                          ml_file_limits limits, ml_map *patterns) {
  uint64_t pattern = ml_read_rank_name(member->name).pattern;
  if (ml_map_get(patterns, pattern) != ML_MAP_NONE) return ML_OK;
  const ml_format *format;
  ml_input input;
  ml_status status = ml_member_open(members, member, limits, &input);
  if (status == ML_OK) status = ml_identify(&input, &format);
  bool is_recording = status == ML_OK && ml_input_available(&input) > 0;
  ml_input_close(&input);
  if (status == ML_NO_HOST_MEMORY) return status;
  return is_recording ? ml_map_put(patterns, pattern, 0) : ML_OK;
}

static uLong add_to_checksum(uLong checksum, const ml_member *member) {
  struct stat file;
  int64_t size = stat(member->path, &file) == 0 ? file.st_size : -1;
  checksum = crc32_z(checksum, (const Bytef *)member->name, strlen(member->name) + 1);
  return crc32_z(checksum, (const Bytef *)&size, sizeof size);
}

ml_status ml_checksum_ranks(ml_input *folder, uint32_t *checksum) {
  ml_members members;
  ml_map patterns = {0};
  ml_status status = ml_members_open(folder, &members);
  const ml_member *list = members.list.items;
  for (size_t i = 0; status == ML_OK && i < members.list.count; i++)
    status = add_pattern_if_recording(&members, &list[i], folder->limits, &patterns);
  *checksum = 0;
  for (size_t i = 0; status == ML_OK && i < members.list.count; i++)
    if (ml_map_get(&patterns, ml_read_rank_name(list[i].name).pattern) != ML_MAP_NONE)
      *checksum = (uint32_t)add_to_checksum(*checksum, &list[i]);
  ml_map_destroy(&patterns);
  ml_members_close(&members);
  return status;
}
