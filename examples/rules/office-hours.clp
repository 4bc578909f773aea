; Keep two GPU hosts in Kubernetes from 8:00 to 18:00, Monday to Friday.
; The rule fires for each host with a GPU. Together, those firings say "two of these".
(defrule gpus-in-office-hours
  (clock (weekend FALSE) (hour ?hour&:(<= 8 ?hour 17)))
  (host (name ?host) (gpus ?gpus&:(> ?gpus 0)))
  =>
  (assert (keep (group "cloud-workers") (count 2) (hosts ?host))))
