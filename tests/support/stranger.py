"""Run as a script: loads folders as someone without radscribe would, and prints the text of each route."""

import json
import sys

sys.modules["radscribe"] = None  # importing it now fails

from transformers import AutoModel, AutoModelForImageTextToText, AutoProcessor, pipeline  # noqa: E402

image, scratch, *folders = sys.argv[1:]
texts = {}
for index, folder in enumerate(folders):
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    if type(processor).__name__ == "ADCNetProcessor":
        assert processor.label_report("No edema.")["Edema"].state == "absent"
    found = texts[folder] = []
    for auto_class in (AutoModel, AutoModelForImageTextToText):
        model = auto_class.from_pretrained(folder, trust_remote_code=True)
        inputs = processor(images=[[image]], return_tensors="pt")
        found += processor.batch_decode(model.generate(**inputs), skip_special_tokens=True)
    model.save_pretrained(f"{scratch}/{index}")
    processor.save_pretrained(f"{scratch}/{index}")
    for source in (folder, f"{scratch}/{index}"):
        found.append(pipeline("radiology-report", model=source, trust_remote_code=True)(image)[0]["generated_text"])
    stock = pipeline("image-text-to-text", model=folder, trust_remote_code=True)
    found.append(stock(image, text="")[0]["generated_text"])
print(json.dumps(texts))
