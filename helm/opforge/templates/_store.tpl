{{/* A service of one pod with one volume, up to the keys of its container that differ. */}}
{{- define "opforge.store" -}}
{{ include "opforge.service" . }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{ .root.Release.Name }}-{{ .part }}}
spec:
  serviceName: {{ .root.Release.Name }}-{{ .part }}
  selector:
    matchLabels: {{- include "opforge.labels" . | nindent 6 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: {{ quote .values.size }}}}}
  template:
    metadata:
      labels: {{- include "opforge.labels" . | nindent 8 }}
    spec:
      {{- include "opforge.podSecurity" .user | nindent 6 }}
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
      containers:
        - name: {{ .part }}
          image: {{ quote .values.image }}
          ports: [{containerPort: {{ .port }}}]
          volumeMounts: [{name: data, mountPath: /data}]
          {{- include "opforge.resources" .values.resources | nindent 10 }}
          {{- include "opforge.containerSecurity" . | nindent 10 }}
          startupProbe: {tcpSocket: {port: {{ .port }}}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {tcpSocket: {port: {{ .port }}}, failureThreshold: 6}
{{- end }}
