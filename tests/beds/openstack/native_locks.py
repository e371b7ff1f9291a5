"""Keeps Python's own lock for logging. uWSGI loads this file before each API.

oslo.log 5.0.1 gives logging a lock of eventlet's, on which uWSGI's native threads now and then deadlock.
Octavia then never answers, and the load balancer stays pending.
"""

import oslo_log.log

oslo_log.log._fix_eventlet_logging = lambda: None
