#!lua flags=allow-oom
-- Gives a client the live workers' metadata, and says which of its entries still exist.
-- It also deletes the replies that the client has read.

local replies, position, exists = inbox(ARGV[1]), ARGV[2], {}

redis.call('PEXPIRE', replies, LINGER)
if position ~= '0' then
  redis.call('XTRIM', replies, 'MINID', position)
  redis.call('XDEL', replies, position)
end
for i = 3, #ARGV, 2 do
  exists[#exists + 1] = #redis.call('XRANGE', ARGV[i], ARGV[i + 1], ARGV[i + 1])
end
return {live_cards(), exists}
