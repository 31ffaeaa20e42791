#!lua flags=allow-oom
-- Renews a worker's claims, or requeues them. Gives the places of those that it has lost.

local worker, hands_back = ARGV[1], ARGV[2] == '1'
local lost = {}

for i = 3, #ARGV, 2 do
  local stream, entry = key(ARGV[i], 'in'), ARGV[i + 1]
  local claim = redis.pcall('XPENDING', stream, GROUP, entry, entry, 1, worker)[1]
  -- Handing back makes it look abandoned, and takes back the delivery, which was no death.
  local how = claim and hands_back and {'TIME', 1, 'RETRYCOUNT', claim[4] - 1} or {}
  if not (claim and redis.call('XCLAIM', stream, GROUP, worker, 0, entry, 'JUSTID', unpack(how))[1])
  then
    lost[#lost + 1] = (i - 3) / 2
  end
end
return lost
