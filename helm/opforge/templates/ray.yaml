{{- if .Values.cluster.enabled }}
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: {{ .Release.Name }}}
spec: {{- include "opforge.rayCluster" (dict "root" . "shape" .Values.cluster) | nindent 2 }}
{{- end }}
{{- if .Values.job.enabled }}
{{- $words := list "opforge" }}
{{- range .Values.job.arguments }}{{ $words = append $words (replace "'" "'\\''" . | squote) }}{{ end }}
---
apiVersion: ray.io/v1
kind: RayJob
# A job runs once, so other arguments make another.
metadata: {name: {{ .Release.Name }}-job-{{ toJson .Values.job.arguments | sha256sum | trunc 6 }}}
spec:
  entrypoint: {{ join " " $words | quote }}
  submissionMode: HTTPMode # the arguments then pass through one shell, not two
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec: {{- include "opforge.rayCluster" (dict "root" . "shape" .Values.cluster) | nindent 4 }}
{{- end }}
{{- with .Values.serve }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}{{ fail "serve.minReplicas is above serve.maxReplicas" }}{{ end }}
---
apiVersion: ray.io/v1
kind: RayService
metadata: {name: {{ $.Release.Name }}-serve}
spec:
  serveConfigV2: |
    applications:
      - name: opforge
        import_path: opforge.serving.server:application
        args:
          cpus: {{ .cpusPerReplica }}
          gpus: {{ .gpusPerReplica }}
          min_replicas: {{ .minReplicas }}
          max_replicas: {{ .maxReplicas }}
  rayClusterConfig: {{- include "opforge.rayCluster" (dict "root" $ "shape" .) | nindent 4 }}
{{- end }}
{{- end }}
