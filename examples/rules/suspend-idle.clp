; Suspend a leased VM that has had no login and a low load for half an hour.
; Its borrower can wake it. The Balancer's spec.sites must name its Site.
(defrule suspend-when-idle
  (vm (name ?vm) (lease ~"") (idle-seconds ?idle&:(>= ?idle 1800)))
  =>
  (assert (suspend (hosts ?vm))))
