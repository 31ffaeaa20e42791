#!lua flags=allow-oom
-- Answers a subscriber's request with a page of past events, and then with their count.

local notices, request, count = key(ARGV[1], 'notices'), ARGV[2], ARGV[3]

for first = 4, #ARGV, VALUES + 1 do
  add_event(notices, first + 1, 'notice', 'missed', 'request', request, 'next', ARGV[first])
end
append(notices, {'notice', 'end', 'request', request, 'count', count})
expire(notices)
