{{- define "opforge.rayPod" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
metadata:
  labels: {{- include "opforge.labels" (dict "root" $root "part" "ray") | nindent 4 }}
spec:
  {{- include "opforge.podSecurity" 1000 | nindent 2 }}
  imagePullSecrets: {{ toJson $values.imagePullSecrets }}
  nodeSelector: {{ toJson (.group.nodeSelector | default dict) }}
  tolerations: {{ toJson (.group.tolerations | default list) }}
  {{- with ternary $values.headServiceAccount $values.workerServiceAccount (eq .name "head") }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  containers:
    # KubeRay adds the probes, the token and shared memory.
    - name: ray-{{ .name }}
      image: {{ ternary $values.gpuImage "" (eq .name "gpu") | default $values.image | quote }}
      {{- include "opforge.resources" .group.resources | nindent 6 }}
      {{- include "opforge.containerSecurity" . | nindent 6 }}
      env:
        {{- include "opforge.storageEnv" $root | nindent 8 }}
        {{- include "opforge.secret" (list $root "OPFORGE_SERVE_TOKEN" "serve_token") | nindent 8 }}
        {{- include "opforge.secret" (list $root "MLFLOW_TRACKING_PASSWORD" "mlflow_password") | nindent 8 }}
        - {name: MLFLOW_TRACKING_USERNAME, value: {{ quote $values.mlflow.username }}}
        - name: MLFLOW_TRACKING_URI
          {{- if $values.mlflow.bundled }}
          value: http://{{ $root.Release.Name }}-mlflow:5000
          {{- else }}
          value: {{ required "mlflow.uri is required unless mlflow.bundled" $values.mlflow.uri | quote }}
          {{- end }}
{{- end }}

{{/* Takes the root, and as `shape` a section with a head and worker groups. */}}
{{- define "opforge.rayCluster" -}}
{{- $root := .root -}}
rayVersion: {{ quote $root.Values.rayVersion }}
authOptions: {mode: token, secretName: {{ quote $root.Values.secretName }}}
enableInTreeAutoscaling: true
autoscalerOptions:
  version: v2
  idleTimeoutSeconds: 300
  {{- include "opforge.containerSecurity" . | nindent 2 }}
headGroupSpec:
  rayStartParams: {num-cpus: "0"}
  template: {{- include "opforge.rayPod" (dict "root" $root "name" "head" "group" .shape.head) | indent 4 }}
workerGroupSpecs:
{{- range $name, $group := pick .shape "cpu" "gpu" }}
{{- if gt (int $group.min) (int $group.max) }}{{ fail (printf "%s.min is above %s.max" $name $name) }}{{ end }}
{{- if gt (int $group.max) 0 }}
  - groupName: {{ $name }}
    replicas: {{ $group.min }}
    minReplicas: {{ $group.min }}
    maxReplicas: {{ $group.max }}
    rayStartParams: {}
    template: {{- include "opforge.rayPod" (dict "root" $root "name" $name "group" $group) | indent 6 }}
{{- end }}
{{- end }}
{{- end }}
