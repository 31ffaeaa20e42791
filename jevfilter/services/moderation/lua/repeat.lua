#!lua flags=allow-oom
-- Ends entries whose items have a verdict already. Whoever waits for one gets it as a notice.

local tenant = ARGV[1]
local notices = key(tenant, 'notices')

for first = 2, #ARGV, VALUES do
  if remove(tenant, ARGV[first + 6]) then add_event(notices, first, 'notice', 'repeat') end
end
expire(notices)
