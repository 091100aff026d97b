// The microphone, the upload and the loudspeaker. Gradio runs this once, and gives it
// `element`, `props`, `trigger` and `watch`.

const LEAD_SECONDS = 0.15; // audio in hand before playing, against jitter on the way here
const part = (name) => element.querySelector(name);
const setStatus = (text) => (part(".status").textContent = text);

// Playing

let context; // browsers let sound start only after the user has done something
let speech = { turn: "", chunks: [] };
let scheduled = 0; // chunks
let endsAt = 0; // on the context's clock
let muted = false; // the rest of this turn, as the user has begun to talk over it
const sounding = new Set();

function wakeSound() {
  context ??= new AudioContext({ sampleRate: props.sample_rate });
  context.resume();
}

function playNewChunks() {
  for (; !muted && scheduled < speech.chunks.length; scheduled++) {
    const bytes = Uint8Array.from(atob(speech.chunks[scheduled]), (c) => c.charCodeAt(0));
    const samples = Float32Array.from(new Int16Array(bytes.buffer), (n) => n / 32768);
    const buffer = context.createBuffer(1, samples.length, props.sample_rate);
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.onended = () => sounding.delete(source) && !sounding.size && setStatus("");
    if (endsAt <= context.currentTime) endsAt = context.currentTime + LEAD_SECONDS;
    source.start(endsAt);
    endsAt += buffer.duration;
    sounding.add(source);
    setStatus("Speaking");
  }
}

function stopSound() {
  sounding.forEach((source) => source.stop());
  sounding.clear();
  scheduled = endsAt = 0;
  if (!recorder) setStatus("");
}

watch("value", () => {
  if (props.value.turn !== speech.turn) {
    stopSound();
    muted = Boolean(recorder);
  }
  speech = props.value;
  part(".replay").disabled = !speech.chunks.length;
  wakeSound();
  playNewChunks();
});

// Listening

let recorder = null;
let recording = ""; // in base64, until Gradio takes it
window.takeRecording = () => {
  const taken = recording;
  recording = "";
  return taken;
};

function send(file) {
  if (!file.size) return setStatus("The recording is empty.");
  if (file.size > props.max_bytes) {
    return setStatus(`The limit is ${(props.max_bytes / 2 ** 20).toPrecision(3)} MiB.`);
  }
  const reader = new FileReader();
  reader.onload = () => {
    recording = reader.result.slice(reader.result.lastIndexOf(",") + 1);
    trigger("submit");
  };
  reader.readAsDataURL(file);
}

async function record() {
  if (!navigator.mediaDevices) {
    return setStatus("Browsers allow the microphone only on localhost or over HTTPS.");
  }
  part(".talk").disabled = true;
  try {
    recorder = new MediaRecorder(await navigator.mediaDevices.getUserMedia({ audio: true }));
  } catch (error) {
    return setStatus(`No microphone: ${error.message}`);
  } finally {
    part(".talk").disabled = false;
  }
  muted = true;
  stopSound();
  const timer = setTimeout(() => recorder.stop(), 990 * props.max_seconds);
  recorder.ondataavailable = ({ data }) => {
    clearTimeout(timer);
    recorder.stream.getTracks().forEach((track) => track.stop());
    recorder = null;
    showRecording(false);
    send(data);
  };
  recorder.start();
  showRecording(true);
}

function showRecording(on) {
  part(".talk").textContent = on ? "Stop and send" : "Talk";
  part(".talk").classList.toggle("recording", on);
  setStatus(on ? "Listening" : "");
}

part(".talk").onclick = () => (recorder ? recorder.stop() : record());
part(".replay").onclick = () => {
  stopSound();
  muted = false;
  playNewChunks();
};
part("input").onchange = ({ target }) => {
  if (target.files.length) send(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
for (const name of ["pointerup", "keydown"]) document.addEventListener(name, wakeSound);
