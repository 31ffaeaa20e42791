#!lua flags=allow-oom
-- Ends the items that a worker is done with, and gives it new ones. See limits.py for the counts.

local MAX_SET_ASIDE, MAX_KEPT_BYTES = 100, 100000
local MAX_SKIPPED = 1000 -- Expired items and idle tenants in one call, which blocks Redis.
local MAX_BYTES = 4 * 2 ^ 20 -- Roughly, in one reply, which must arrive before the call times out.

local worker, pool = ARGV[1], ARGV[2]
local room, bulk_owed, interactive_room, spare = tonumber(ARGV[3]), tonumber(ARGV[4]),
  tonumber(ARGV[5]), tonumber(ARGV[6])

local is_full, full = {}, 0 -- The streams of which the worker has enough long items.
for stream in string.gmatch(ARGV[7], '%S+') do is_full[stream], full = true, full + 1 end

local function set_aside(stream, entry, reason)
  local found = redis.call('XRANGE', stream, entry, entry)[1]
  local body = string.sub(found and fields(found[2]).body or '', 1, MAX_KEPT_BYTES)
  local key = base .. ':aside'
  redis.call(
    'XADD', key, 'MAXLEN', MAX_SET_ASIDE, '*',
    'v', VERSION, 'reason', reason, 'stream', stream, 'body', body
  )
  redis.call('PEXPIRE', key, SET_ASIDE_MS)
end

local replies = {}
for i = 8, #ARGV, 7 do
  local stream, entry, size, client, id, reply, how = unpack(ARGV, i, i + 6)
  if how == 'return' then
    local claim = pending(stream, entry, entry, 1, worker)[1]
    if claim then hand_back(stream, entry, claim[4]) end
  elseif redis.call('XACK', stream, GROUP, entry) == 1 then -- Otherwise another has ended it.
    if how ~= '' then set_aside(stream, entry, how) end
    remove(stream, entry, size)
    if reply ~= '' and client ~= '' then
      local list = replies[client] or {'v', VERSION}
      replies[client] = list
      list[#list + 1] = id
      list[#list + 1] = reply
    end
  end
end
for client, list in pairs(replies) do
  redis.pcall('XADD', inbox(client), 'NOMKSTREAM', '*', unpack(list)) -- One must not fail all.
end

local items, bytes, expired, skipped, has_suspect = {}, 0, 0, 0, false

local function has_done_enough()
  return skipped >= MAX_SKIPPED or bytes >= MAX_BYTES
end

local has_left = setmetatable({}, {__index = function(known, client)
  known[client] = redis.call('EXISTS', inbox(client)) == 0
  return known[client]
end})

-- Gives an entry to the worker if it is still wanted, and returns what that costs its tenant.
local function offer(stream, entry, deaths)
  local f = fields(entry[2])
  local body, left = f.body or '', (tonumber(f.deadline) or math.huge) - now
  if left <= 0 or (f.client and has_left[f.client]) then
    redis.call('XACK', stream, GROUP, entry[1])
    remove(stream, entry[1], #body)
    expired, skipped = expired + 1, skipped + 1
    return 0
  end
  items[#items + 1] = {
    stream, entry[1], deaths, age(entry[1]), left < 2 ^ 52 and left or -1,
    f.v or '', f.client or '', f.id or '', f.timeout or '', f.trace or '', body,
  }
  bytes, has_suspect = bytes + #body, has_suspect or deaths >= ALONE
  return #body + OVERHEAD
end

local function unread(stream, count)
  local command = {'XREADGROUP', 'GROUP', GROUP, worker, 'COUNT', count, 'STREAMS', stream, '>'}
  local found = in_group(unpack(command))
  if not found and redis.call('EXISTS', stream) == 1 then
    redis.call('XGROUP', 'CREATE', stream, GROUP, 0) -- From the start, or what waits is lost.
    found = redis.call(unpack(command))
  end
  return found and found[1] and found[1][2] or {}
end

-- Takes from a lane until the worker has `goal` new items: first what was requeued.
local function take(lane, goal)
  local function wants_more() return #items < goal and not (has_suspect or has_done_enough()) end
  while wants_more() do
    local returned = redis.call('LPOP', lane .. ':returned')
    if not returned then break end
    local tenant, id = string.match(returned, '^(.*) (.*)$')
    local stream = lane .. ':in:' .. tenant
    local claim = pending(stream, id, id, 1, RETURNED)[1]
    local entry = claim
      and redis.call('XCLAIM', stream, GROUP, worker, 0, id, 'RETRYCOUNT', claim[4])[1]
    if entry then offer(stream, entry, claim[4] - 1) end
  end
  local ring = lane .. ':ring'
  while wants_more() do
    local tenant
    for _, name in ipairs(redis.call('ZRANGE', ring, 0, full)) do
      if not (tenant or is_full[lane .. ':in:' .. name]) then tenant = name end
    end
    if not tenant then break end
    local stream, cost = lane .. ':in:' .. tenant, 0
    local queued = tonumber(redis.call('HGET', lane .. ':bytes', tenant)) or 0
    local fit = (MAX_BYTES - bytes) * (redis.call('XLEN', stream) + 1) / math.max(queued, 1)
    local turn = (goal - #items) / redis.call('ZCARD', ring)
    local entries = unread(stream, math.ceil(math.min(turn, fit)))
    for _, entry in ipairs(entries) do cost = cost + offer(stream, entry, 0) end
    if #entries > 0 then
      redis.call('ZINCRBY', ring, cost, tenant)
    else
      redis.call('ZREM', ring, tenant)
      skipped = skipped + 1
    end
  end
end

take(pool .. ':bulk', math.min(room, bulk_owed))
take(pool .. ':interactive', math.min(room, #items + interactive_room))
take(pool .. ':bulk', math.min(room, spare))
settle()
return {items, expired, has_done_enough() and 1 or 0}
