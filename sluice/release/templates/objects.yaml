{{- /* Values are only ever set as data, and then serialised. None is read as YAML or as a template. */}}
{{- $parts := list (ternary "everything" "vkubelet" .Values.manager.enabled) }}
{{- if .Values.podAddresses }}{{ $parts = append $parts "gateway" }}{{ end }}
{{- if .Values.dashboard.enabled }}{{ $parts = append $parts "dashboard" }}{{ end }}
{{- range $parts }}
{{- $text := $.Files.Get (printf "parts/%s.json" .) | replace "sluice-system" $.Release.Namespace }}
{{- range mustFromJson $text }}
{{- if has .kind (list "Deployment" "DaemonSet") }}
{{- include "sluice.applyValues" (dict "workload" . "root" $) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
