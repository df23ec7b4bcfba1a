const minus = (text: string): string => text.replace(/^-(?=.*[1-9])/, "−").replace(/^-/, "");

export function fixed(value: number | null, digits = 3): string {
  if (value === null || Number.isNaN(value)) return "undefined";
  const size = Math.abs(value);
  return size >= 1e4 || (size > 1e-9 && size < 5e-4) ? short(value) : minus(value.toFixed(digits));
}

/** Three significant digits, without trailing zeros. */
export const short = (value: number, digits = 3): string =>
  minus(String(Number(value.toPrecision(digits))));

/** As many decimals as `digits`, even where that hides a small value. */
export const rounded = (value: number, digits: number): string =>
  fixed(Math.round(10 ** digits * value) / 10 ** digits, digits);

/** Rounds as Python does, ties to even, so that it agrees with the kernel's sentences. */
export function percent(value: number, digits: 0 | 1 = 1): string {
  if (Number.isNaN(value)) return "undefined";
  const points = 100 * value;
  const tie = digits ? points % 1 === 0.25 : points % 2 === 0.5;
  return `${(tie ? points - 0.01 : points).toFixed(digits)}%`;
}

export const count = (value: number): string => value.toLocaleString("en-US");
