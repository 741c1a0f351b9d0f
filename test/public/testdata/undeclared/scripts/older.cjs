const chalk = require("chalk");
const fetch = require("node-fetch");
const pixelmatch = require("pixelmatch");

console.log(typeof chalk.green, typeof fetch, typeof pixelmatch);
