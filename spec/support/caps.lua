-- What goes before a shell command to cap its memory and its processor time. A sanitizer needs more
-- address space than any cap would leave it.
local build = require "spec.support.build"

return build.is_sanitized and "ulimit -t 60; " or "ulimit -t 10; ulimit -v 1500000; "
