// A resumable upload: offer the video, send the pieces that the server lacks, and offer it again.

import { post, send } from "./api.js";

const SAMPLE = 1 << 16, LANES = 2;

/** The same for the same file, even after a reload. It samples 32 places, so that it is instant. */
async function keyOf(file) {
  let a = 0x811c9dc5, b = 0x9747b28c;
  for (let i = 0; i < 32; i++) {
    const start = Math.max(Math.floor((i * (file.size - SAMPLE)) / 31), 0);
    for (const byte of new Uint8Array(await file.slice(start, start + SAMPLE).arrayBuffer())) {
      a = Math.imul(a ^ byte, 0x01000193);
      b = Math.imul(b + byte, 0x5bd1e995) ^ (b >>> 15);
    }
  }
  return [a >>> 0, b >>> 0, file.size].map((part) => part.toString(16).padStart(8, "0")).join("");
}

/** Resolves to what was added. `report(bytes, waiting)` follows its progress. It outlasts a lost connection. */
export async function upload(file, details, settings, report) {
  const offer = { key: await keyOf(file), video: { name: file.name, size: file.size, details, settings } };
  for (let sent = 0, pause = 500; ; ) {
    try {
      const { missing, missing_bytes: left, added } = await post("uploads", offer);
      if (added.length) return added[0];
      report((sent = file.size - left), false);
      const lane = async () => {
        for (let piece; (piece = missing.shift()); pause = 500) {
          await send(piece.url, { method: "PUT", body: file.slice(piece.start, piece.start + piece.size) });
          report((sent += piece.size), false);
        }
      };
      const failed = (await Promise.allSettled(Array.from({ length: LANES }, lane))).find(({ reason }) => reason);
      if (failed) throw failed.reason;
    } catch (error) {
      if (error.status < 500) throw error;
      await file.slice(0, 1).arrayBuffer(); // a file that has gone looks like a network's fault
      report(sent, true);
      await new Promise((resume) => setTimeout(resume, (pause = Math.min(2 * pause, 15000))));
    }
  }
}
