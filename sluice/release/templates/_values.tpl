{{- /* Changes a Deployment or a DaemonSet in place. Its container's name is its key in the values. */}}
{{- define "sluice.applyValues" }}
{{- $all := .root.Values }}
{{- $template := .workload.spec.template }}
{{- $pod := $template.spec }}
{{- $container := first $pod.containers }}
{{- $own := get $all $container.name }}

{{- if hasKey $own "replicas" }}{{ $_ := set .workload.spec "replicas" $own.replicas }}{{ end }}
{{- range $name, $value := $own.podLabels }}
{{- if hasKey $template.metadata.labels $name }}
{{- fail (printf "%s.podLabels cannot have %s, which Sluice sets." $container.name $name) }}
{{- end }}
{{- $_ := set $template.metadata.labels $name $value }}
{{- end }}
{{- with $own.podAnnotations }}{{ $_ := set $template.metadata "annotations" . }}{{ end }}

{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- $_ := unset $pod $field }}
{{- with get $own $field }}{{ $_ := set $pod $field . }}{{ end }}
{{- end }}
{{- with $all.imagePullSecrets }}{{ $_ := set $pod "imagePullSecrets" . }}{{ end }}
{{- with $own.extraVolumes }}{{ $_ := set $pod "volumes" (concat $pod.volumes .) }}{{ end }}

{{- $args := list }}
{{- range $container.args }}
{{- if not (hasPrefix "--pod-addresses=" .) }}
{{- $args = append $args . }}
{{- else if $all.podAddresses }}
{{- $args = append $args (print "--pod-addresses=" $all.podAddresses) }}
{{- end }}
{{- end }}
{{- $_ := set $container "args" (concat $args ($own.extraArgs | default list)) }}
{{- $tag := $all.image.tag | default .root.Chart.AppVersion }}
{{- $_ := set $container "image" (printf "%s:%s" $all.image.repository $tag) }}
{{- $_ := set $container "imagePullPolicy" $all.image.pullPolicy }}
{{- $_ := set $container "resources" ($own.resources | default dict) }}
{{- with $own.extraEnv }}
{{- $_ := set $container "env" (concat ($container.env | default list) .) }}
{{- end }}
{{- with $own.extraVolumeMounts }}
{{- $_ := set $container "volumeMounts" (concat $container.volumeMounts .) }}
{{- end }}
{{- end }}
