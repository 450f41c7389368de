{{- define "opforge.labels" -}}
app.kubernetes.io/instance: {{ .root.Release.Name }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "opforge.resources" -}}
resources: {{ dict "requests" . "limits" . | toJson }}
{{- end }}

{{- define "opforge.containerSecurity" -}}
securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "opforge.podSecurity" -}}
securityContext: {runAsNonRoot: true, runAsUser: {{ . }}, runAsGroup: {{ . }}, fsGroup: {{ . }}, seccompProfile: {type: RuntimeDefault}}
{{- end }}

{{/* Takes the root, a variable's name and its key in the Secret. */}}
{{- define "opforge.secret" -}}
- {name: {{ index . 1 }}, valueFrom: {secretKeyRef: {name: {{ (first .).Values.secretName | quote }}, key: {{ index . 2 }}{{ if gt (len .) 3 }}, optional: {{ index . 3 }}{{ end }}}}}
{{- end }}

{{- define "opforge.s3Keys" -}}
{{ include "opforge.secret" (list . "AWS_ACCESS_KEY_ID" "s3_access_key" (not .Values.s3.bundled)) }}
{{ include "opforge.secret" (list . "AWS_SECRET_ACCESS_KEY" "s3_secret_key" (not .Values.s3.bundled)) }}
{{- end }}

{{- define "opforge.storageEnv" -}}
{{ include "opforge.s3Keys" . }}
- {name: OPFORGE_STORAGE, value: {{ .Values.s3.storage | quote }}}
- {name: AWS_DEFAULT_REGION, value: {{ .Values.s3.region | quote }}}
{{- with ternary (printf "http://%s-s3:8333" .Release.Name) .Values.s3.endpoint .Values.s3.bundled }}
- {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
{{- end }}
{{- end }}

{{- define "opforge.service" -}}
apiVersion: v1
kind: Service
metadata: {name: {{ .root.Release.Name }}-{{ .part }}}
spec:
  selector: {{- include "opforge.labels" . | nindent 4 }}
  ports: [{port: {{ .port }}}]
{{- end }}
