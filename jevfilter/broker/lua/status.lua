#!lua flags=no-writes
-- Gives the live workers' metadata, a row for each stream of the pools named, the reason for each
-- item that was set aside, and the number of items refused.

local rows, reasons = {}, {}
for _, pool in ipairs(ARGV) do
  for _, name in ipairs(LANES) do
    local lane = pool .. ':' .. name
    for tenant, bytes in pairs(fields(redis.call('HGETALL', lane .. ':bytes'))) do
      if tenant ~= TOTAL then
        local stream, running = lane .. ':in:' .. tenant, 0
        for _, holder in ipairs(pending(stream)[4] or {}) do
          if holder[1] ~= RETURNED then running = running + holder[2] end
        end
        local returned = pending(stream, '-', '+', 1, RETURNED)[1]
        local wait = math.max(oldest_wait(stream), returned and age(returned[1]) or 0)
        local waiting = math.max(0, redis.call('XLEN', stream) - running)
        rows[#rows + 1] = {stream, waiting, running, tonumber(bytes), wait}
      end
    end
  end
end
for _, entry in ipairs(redis.call('XRANGE', base .. ':aside', '-', '+')) do
  reasons[#reasons + 1] = fields(entry[2]).reason
end
return {live_cards(), rows, reasons, tonumber(redis.call('GET', base .. ':refused')) or 0}
