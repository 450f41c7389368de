# For `serve run` or `serve deploy` on a cluster whose nodes have OPFORGE_SERVE_TOKEN.
http_options: {host: 0.0.0.0, port: 8000}
applications:
  - name: opforge
    import_path: opforge.serving.server:application
