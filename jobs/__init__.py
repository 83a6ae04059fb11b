"""The job manager: a persistent queue, a detached supervisor and its workers."""
