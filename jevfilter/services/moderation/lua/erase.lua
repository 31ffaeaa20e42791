#!lua flags=allow-oom
-- Deletes some ids' entries from a page of one stream. Gives how many, and where the page ended.

local stream, unwanted, count = key(ARGV[1], ARGV[2]), {}, 0
for i = 5, #ARGV do unwanted[ARGV[i]] = true end

local page = redis.call('XRANGE', stream, ARGV[3], ARGV[4], 'COUNT', 200)
for _, entry in ipairs(page) do
  if unwanted[field(entry[2], 'id') or ''] then
    redis.call('XACK', stream, GROUP, entry[1])
    count = count + redis.call('XDEL', stream, entry[1])
  end
end
return {count, #page > 0 and page[#page][1] or ''}
