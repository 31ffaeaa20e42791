#!lua flags=no-writes
-- Gives the ids of an author's entries in a page of one stream, and where the page ended.

local page, ids = redis.call('XRANGE', key(ARGV[1], ARGV[2]), ARGV[3], ARGV[4], 'COUNT', 200), {}
for _, entry in ipairs(page) do
  if field(entry[2], 'author') == ARGV[5] then
    ids[#ids + 1] = string.sub(field(entry[2], 'id') or '', 1, 1000)
  end
end
return {ids, #page > 0 and page[#page][1] or ''}
