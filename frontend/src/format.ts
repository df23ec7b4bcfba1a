const minus = (text: string): string => text.replace(/^-(?=.*[1-9])/, "−").replace(/^-/, "");

export function fixed(value: number | null, digits = 3): string {
  if (value === null || Number.isNaN(value)) return "undefined";
  const size = Math.abs(value);
  return size >= 1e4 || (size > 1e-9 && size < 5e-4) ? short(value) : minus(value.toFixed(digits));
}

/** Three significant digits, without trailing zeros. */
export const short = (value: number, digits = 3): string =>
  minus(String(Number(value.toPrecision(digits))));

export const percent = (value: number, digits = 1): string =>
  Number.isNaN(value) ? "undefined" : `${(100 * value).toFixed(digits)}%`;

export const count = (value: number): string => value.toLocaleString("en-US");
