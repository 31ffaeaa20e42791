#!lua flags=allow-oom
-- Removes a client's items, and says of each whether it is gone. A worker that holds one finds
-- out at its next beat. With `spare`, those held by a live worker stay.

local spare, gone = ARGV[1] == 'spare', {}

for i = 2, #ARGV, 3 do
  local stream, entry, size = unpack(ARGV, i, i + 2)
  local claim = spare and pending(stream, entry, entry, 1)[1]
  local stays = claim and is_alive(claim[2])
  if not stays then
    redis.call('XACK', stream, GROUP, entry)
    remove(stream, entry, size)
  end
  gone[#gone + 1] = stays and 0 or 1
end
settle()
return gone
