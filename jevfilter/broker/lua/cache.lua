#!lua flags=allow-oom
-- Stores some answers, and looks others up.
--
-- The cache is two hashes. The young one takes the old one's place when it has half the bytes
-- or half the age allowed. That bounds both with no index, and no key for each answer.

local young, old = base .. ':cache:young', base .. ':cache:old'
local max_bytes, max_ms, stored = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local FIELD_OVERHEAD = 100

if stored > 0 then
  local used, left = tonumber(redis.call('HGET', young, TOTAL)) or 0, redis.call('PTTL', young)
  local function save()
    redis.call('HSET', young, TOTAL, used)
    redis.call('PEXPIRE', young, max_ms, 'LT')
  end
  for i = 4, 2 + 2 * stored, 2 do
    local size = #ARGV[i] + #ARGV[i + 1] + FIELD_OVERHEAD
    if size <= max_bytes / 2 then
      if used > 0 and (used + size > max_bytes / 2 or (left >= 0 and left < max_ms / 2)) then
        save()
        redis.call('UNLINK', old)
        redis.call('RENAME', young, old) -- It keeps its expiry.
        used, left = 0, max_ms
      end
      used = used + size * redis.call('HSET', young, ARGV[i], ARGV[i + 1])
    end
  end
  if used > 0 then save() end
end

local first = 4 + 2 * stored
if first > #ARGV then return {} end
local found = redis.call('HMGET', young, unpack(ARGV, first))
for i, answer in ipairs(redis.call('HMGET', old, unpack(ARGV, first))) do
  found[i] = found[i] or answer
end
return found
