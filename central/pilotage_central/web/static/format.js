// Numbers and times as people read them.

const NONE = "–";
const orNone = (format) => (value, ...rest) => (value == null ? NONE : format(value, ...rest));
const digits = (value, most) => value.toLocaleString("en", { maximumFractionDigits: most });

export const number = orNone((value) => digits(value, value < 1 ? 2 : value < 100 ? 1 : 0));
export const compact = (value) =>
  value < 10000 ? number(value) : value.toLocaleString("en", { notation: "compact" });
export const percent = orNone((fraction) => `${Math.round(fraction * 100)}%`);
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const hours = (seconds) => digits(seconds / 3600, seconds < 3600 ? 3 : 1);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const size = orNone((bytes) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${digits(bytes / 1024 ** power, 1)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
});

export const duration = orNone((seconds) => {
  if (seconds < 59.5) return `${digits(Math.max(0, seconds), seconds < 10 ? 1 : 0)}s`;
  const whole = Math.round(seconds);
  const units = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
  const at = units.findIndex(([length]) => whole >= length);
  const [[large, largeName], [small, smallName]] = units.slice(at);
  const rest = Math.floor((whole % large) / small);
  return `${Math.floor(whole / large)}${largeName}${rest ? ` ${rest}${smallName}` : ""}`;
});

export const clock = (time, timeStyle = "short") =>
  new Date(time * 1000).toLocaleTimeString("en-GB", { timeStyle });

export function moment(time) {
  const date = new Date(time * 1000);
  if (date.toDateString() === new Date().toDateString()) return clock(time, "medium");
  return `${date.toLocaleDateString("en-GB", { dateStyle: "medium" })}, ${clock(time)}`;
}

export const IDLE = {
  no_demand: "No job wants them",
  memory: "Too little memory left",
  disk: "Too little disk left",
  time_left: "Pilots end too soon",
  reservation: "Kept for a large job",
  too_few: "Too few on one node",
  limit: "A quota or throttle",
  closed: "Closed or cut off",
};

const REASONS = {
  exit_code: "Exit code",
  signal: "Ended by a signal",
  start: "Did not start",
  ttl: "Ran out of time",
  memory: "Too much memory",
  disk: "Too much disk",
  input: "Input failed",
  output: "Output failed",
  lost: "Lost with its pilot",
  dependency: "An earlier step failed",
};
const FAULTS = { job: "the job’s fault", site: "the site’s fault", pilotage: "Pilotage’s fault" };

export const reason = ({ reason: word, exit_code: code }) =>
  (REASONS[word] ?? sentence(word)) + (word === "exit_code" && code != null ? ` ${code}` : "");
export const fault = (word) => FAULTS[word] ?? "";

const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

export const commandLine = ({ executable, arguments: words = [] }) =>
  [executable, ...(typeof words === "string" ? [words] : words.map(quoted))].join(" ");
