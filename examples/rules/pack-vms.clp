; Gather VMs on few hypervisors, and switch off those that this empties.
; A Site switches one on again when a machine needs it. The Balancer's spec.sites must name the Site.

; Names settle a tie, so that two hypervisors never swap their guests.
(deffunction emptier (?guests ?name ?other-guests ?other-name)
  (or (< ?guests ?other-guests)
      (and (= ?guests ?other-guests) (> (str-compare ?name ?other-name) 0))))

(defrule pack-vms
  (hypervisor (site ?site) (name ?from) (awake ?few))
  ; One round of migrations at a time, and none from a hypervisor that a cluster's VM keeps on.
  (not (vm (site ?site) (destination ~"")))
  (not (vm (site ?site) (hypervisor ?from) (group ~"")))
  (vm (site ?site) (hypervisor ?from) (state running) (name ?vm) (cpus ?cpus) (memory ?memory))
  (hypervisor (site ?site) (name ?to) (up TRUE) (awake ?many&:(emptier ?few ?from ?many ?to))
    (free-cpus ?c&:(>= ?c ?cpus)) (free-memory ?m&:(>= ?m ?memory)))
  =>
  (assert (migrate (hosts ?vm) (hypervisor ?to))))

(defrule power-off-the-emptied
  (hypervisor (host ?host&~"") (awake 0))
  =>
  (assert (power-off (hosts ?host))))
