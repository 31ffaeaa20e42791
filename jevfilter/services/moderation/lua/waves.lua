#!lua flags=allow-oom
-- Gives each post its wave, and whether it is part of a burst. See text/sketches.py.
--
-- A wave is named for its first post's entry, and every other post is compared with that one. Two
-- generations of keys hold the latest posts, in bounded memory.

local MOST_KEYS, KEEP_MS, ALIKE = 100000, 24 * 3600 * 1000, 0.6
local SPARE_TIMES = 1000 -- A wave's later posts may be judged first, and must not displace a burst.
local tenant = ARGV[1]
local young, old = key(tenant, 'waves'), key(tenant, 'old-waves')

local function is_alike(one, other)
  if one == other then return true end
  local has, shared = {}, 0
  for i = 1, #one, 2 do has[string.sub(one, i, i + 1)] = true end
  for i = 1, #other, 2 do shared = shared + (has[string.sub(other, i, i + 1)] and 2 or 0) end
  return shared >= ALIKE * math.max(#one, #other)
end

local function first_alike(generation, keys, sample)
  for _, value in ipairs(redis.call('HMGET', generation, unpack(keys))) do
    if value and is_alike(string.match(value, ' (.*)'), sample) then return value end
  end
end

-- Whether some period of `ms` that includes `at` has that many posts.
local function has_posts(times, at, posts, ms)
  if redis.call('ZCOUNT', times, at - ms, at) >= posts then return true end
  local later = redis.call('ZRANGEBYSCORE', times, '(' .. at, at + ms, 'WITHSCORES', 'LIMIT', 0, posts)
  for i = 2, #later, 2 do
    if redis.call('ZCOUNT', times, later[i] - ms, later[i]) >= posts then return true end
  end
  return false
end

-- By when they were submitted, so a backlog makes no burst.
local function is_burst(wave, entry, id, posts, ms)
  local times, at = key(tenant, 'burst:' .. wave), string.match(entry, '%d+')
  redis.call('ZADD', times, 'NX', string.match(wave, '%d+'), '', at, redis.sha1hex(id))
  local found = has_posts(times, at, posts, ms)
  redis.call('ZREMRANGEBYRANK', times, 0, -posts - SPARE_TIMES - 1)
  redis.call('PEXPIRE', times, ms + NOTICE_MS)
  return found
end

local found = {}
for i = 2, #ARGV, 6 do
  local entry, id, packed, sample, posts, ms = unpack(ARGV, i, i + 5)
  local keys, pairs = {}, {}
  for at = 1, #packed, 4 do keys[#keys + 1] = string.sub(packed, at, at + 3) end
  local value = first_alike(young, keys, sample) or first_alike(old, keys, sample)
    or entry .. ' ' .. sample
  for n, one in ipairs(keys) do pairs[2 * n - 1], pairs[2 * n] = one, value end
  redis.call('HSET', young, unpack(pairs))
  local wave = string.match(value, '^[^ ]+')
  found[#found + 1] = wave
  found[#found + 1] = posts ~= '0' and wave ~= entry
    and is_burst(wave, entry, id, tonumber(posts), tonumber(ms)) and 1 or 0
end
redis.call('PEXPIRE', young, KEEP_MS)
if redis.call('HLEN', young) > MOST_KEYS then
  redis.call('UNLINK', old)
  redis.call('RENAME', young, old)
end
return found
