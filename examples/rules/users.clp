; Ignored work still runs where its scheduler finds room, but no host moves, wakes or stays for it.

(deffacts guests
  (guest "lab2"))

(defrule guests-wait-an-hour
  (guest ?user)
  (work (name ?work) (user ?user) (wait-seconds ?waited&:(< ?waited 3600)))
  =>
  (assert (ignore (work ?work))))

; Whoever has jobs on four hosts gets no more from the balancer.
(defrule four-hosts-each
  (user (name ?user) (side slurm) (used-hosts ?hosts&:(>= ?hosts 4)))
  (work (name ?work) (user ?user) (side slurm))
  =>
  (assert (ignore (work ?work))))
