-- Exit statuses.
return { YES = 0, NO = 1, BAD_INPUT = 2, INTERRUPTED = 130 }
