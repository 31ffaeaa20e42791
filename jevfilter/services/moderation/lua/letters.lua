#!lua flags=no-writes
-- Lists a page of dead letters without their texts, which may be huge.

local letters = {}
for _, entry in ipairs(redis.call('XRANGE', key(ARGV[1], 'dead'), ARGV[2], ARGV[3], 'COUNT', 50)) do
  local fields = entry[2]
  letters[#letters + 1] = {
    entry[1], string.sub(field(fields, 'id') or '', 1, 1000),
    field(fields, 'dead_cause') or '', field(fields, 'dead_error') or '',
  }
end
return letters
