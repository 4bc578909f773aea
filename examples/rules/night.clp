; From 22:00 to 6:00, gather the pods on few hosts, and switch off every host that is idle.
; Work that arrives still wakes one.
(defrule pack-and-sleep-at-night
  (clock (hour ?hour&:(or (>= ?hour 22) (< ?hour 6))))
  =>
  (assert (pack (group "cloud-workers")))
  (assert (power-off (hosts all))))
