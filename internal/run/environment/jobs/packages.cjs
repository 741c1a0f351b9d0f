// Makes $SKILLD_MODULES stand in for /node_modules, which a session cannot change for each skill.
"use strict";
const Module = require("node:module");

const own = process.env.SKILLD_MODULES;
if (own) {
  const pathsFor = Module._nodeModulePaths;
  Module._nodeModulePaths = (from) => pathsFor(from).map((path) => (path === "/node_modules" ? own : path));

  // An import is tried from there if it finds nothing, or finds the packages that the container began with.
  const layer = "file:///skilld/env/";
  Module.registerHooks?.({
    resolve(specifier, context, next) {
      const fromOwn = () => next(specifier, { ...context, parentURL: `file://${own}` });
      if (/^[./#]|:/.test(specifier)) return next(specifier, context);
      try {
        const found = next(specifier, { ...context });
        if (!found.url.startsWith(layer)) return found;
      } catch (error) {
        if (error.code !== "ERR_MODULE_NOT_FOUND") throw error;
      }
      return fromOwn();
    },
  });
}
