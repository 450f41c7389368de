{{- if .Values.networkPolicy.enabled }}
{{- $peers := dict "clients" .Values.networkPolicy.clients "operator" .Values.networkPolicy.operator }}
{{- range list "ray" "mlflow" "bucket" }}
{{- $_ := set $peers . (list (dict "podSelector" (dict "matchLabels" (include "opforge.labels" (dict "root" $ "part" .) | fromYaml)))) }}
{{- end }}
{{- /* For each part, who may reach it and on which ports. No ports means all. */}}
{{- $rules := fromYaml `
ray: {ray: [], operator: [8265, 8000], clients: [8265, 8000]}
mlflow: {ray: [5000], clients: [5000]}
postgres: {mlflow: [5432]}
s3: {ray: [8333], mlflow: [8333], bucket: [8333]}
` }}
{{- range $part, $allowed := $rules }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: {{ $.Release.Name }}-{{ $part }}}
spec:
  podSelector:
    matchLabels: {{- include "opforge.labels" (dict "root" $ "part" $part) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  {{- range $who, $ports := $allowed }}
  {{- /* A rule from nobody would admit everybody. */}}
  {{- with get $peers $who }}
    - from: {{ toJson . }}
      ports: [{{ range $ports }}{port: {{ . }}}, {{ end }}]
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
