"""The level-triggered control loop: watches feed a cache and keyed work queues."""
