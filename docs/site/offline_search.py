"""Search in a site that is opened as files, with nothing from another host.

A page under file:// may not start a worker from a file, and the theme's own remedy
is a script on a CDN. It may start one from a string, so the worker is shipped as one.
"""

import json
import pathlib

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

PATH = 'assets/offline_search.js'
SCRIPT = """if (location.protocol === 'file:') {
  const script = new Blob([%s], {type: 'text/javascript'});
  window.Worker = class extends Worker {
    constructor() { super(URL.createObjectURL(script)); }
  };
}
"""


def on_config(config: MkDocsConfig) -> None:
  config.extra['polyfills'] = [PATH]  # In place of the `offline` plugin's.


def on_files(files: Files, config: MkDocsConfig) -> Files:
  (worker,) = (
    x for x in files if pathlib.PurePath(x.src_uri).match('workers/search*.js')
  )
  content = SCRIPT % json.dumps(worker.content_string)
  files.append(File.generated(config, PATH, content=content))
  return files
